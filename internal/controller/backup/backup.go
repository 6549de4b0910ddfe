// Package backup is the file that holds a copy of a cluster's metadata, and the way in which a broker hands one out.
//
// The file has four parts. The length is big-endian, and the snapshot is in the format of package metadata.
//
//	"millrace metadata backup 1\n" | the origin's length (4 bytes) and the Origin, as JSON | snapshot | SHA-256 of all that
package backup

import (
	"bytes"
	"crypto/sha256"
	"encoding/binary"
	"encoding/json"
	"errors"
	"fmt"
	"time"

	"millrace/internal/state/metadata"
)

const (
	signature = "millrace metadata backup "
	version   = "1\n"
	// MaxBytes bounds a backup. The metadata of the largest cluster is far smaller.
	MaxBytes = 1 << 30

	lengthBytes = 4
)

// Backup is a cluster's metadata at one moment.
type Backup struct {
	Origin
	Image *metadata.Image
}

// Origin says where and when a backup was taken.
type Origin struct {
	Cluster string    `json:"cluster_id"`
	Broker  int32     `json:"broker"`
	Taken   time.Time `json:"taken"`
	// Confirmed says that the quorum answered, so that the backup has every change that was acknowledged before it.
	// Otherwise it has what the broker had heard.
	Confirmed bool `json:"confirmed"`
}

var (
	errNoBackup = errors.New("it is not a backup of millrace's metadata, which millrace cluster backup writes")
	errDamaged  = errors.New("the backup is damaged or incomplete, as its checksum is wrong; copy it again as a binary file, or use another")
	errNewer    = errors.New("the backup is in a newer format; run a newer millrace")
)

// Encode returns the content of the backup's file.
func (b Backup) Encode() ([]byte, error) {
	origin, err := json.Marshal(b.Origin)
	if err != nil {
		return nil, err
	}
	content := binary.BigEndian.AppendUint32([]byte(signature+version), uint32(len(origin)))
	content = append(content, origin...)
	return withChecksum(append(content, metadata.EncodeSnapshot(b.Image)...)), nil
}

func withChecksum(content []byte) []byte {
	sum := sha256.Sum256(content)
	return append(content, sum[:]...)
}

// Decode is the inverse of Encode.
func Decode(content []byte) (Backup, error) {
	if !bytes.HasPrefix(content, []byte(signature)) {
		return Backup{}, errNoBackup
	}
	// The sum comes before the version, so that a flipped bit is not taken for a newer format.
	end := len(content) - sha256.Size
	if end < len(signature) || sha256.Sum256(content[:end]) != [sha256.Size]byte(content[end:]) {
		return Backup{}, errDamaged
	}
	body, isKnownVersion := bytes.CutPrefix(content[len(signature):end], []byte(version))
	if !isKnownVersion {
		return Backup{}, errNewer
	}
	b, err := decodeBody(body)
	if errors.Is(err, metadata.ErrNewerFormat) {
		return Backup{}, errNewer
	} else if err != nil {
		return Backup{}, fmt.Errorf("the backup is malformed: %w", err)
	}
	return b, nil
}

func decodeBody(body []byte) (b Backup, err error) {
	if len(body) < lengthBytes {
		return b, errors.New("it has no origin")
	}
	length, rest := int64(binary.BigEndian.Uint32(body)), body[lengthBytes:]
	if length > int64(len(rest)) {
		return b, errors.New("its origin is cut off")
	}
	if err := json.Unmarshal(rest[:length], &b.Origin); err != nil {
		return b, err
	}
	if b.Cluster == "" {
		return b, errors.New("it names no cluster")
	}
	b.Image, err = metadata.DecodeSnapshot(rest[length:])
	return b, err
}
