// Package peer is the protocol of the controller port: calls and their replies, one at a time on a connection.
//
// A frame is a kind (1 byte), a length (4 bytes, big-endian) and that much JSON. The first frame
// each way is a greeting with the sender's Identity. After it, a request's kind is its Method, and a
// reply's says whether it holds a result or a refusal.
package peer

import (
	"bytes"
	"crypto/rand"
	"encoding/base64"
	"encoding/binary"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net"
)

// Method names a call.
type Method byte

// The methods. Only Status is served to a node that has no cluster yet.
const (
	Status Method = iota
	AppendEntries
	RequestVote
	RequestPreVote
	InstallSnapshot
	TimeoutNow
	Join
	Propose
	ReadBarrier
	Heartbeat
	Pull
	DescribeQuorum
	AddVoter
	RemoveVoter
	RaiseLevel     // from feature level 2 on
	AwaitedBrokers // likewise
	methodCount
)

const (
	kindGreeting byte = 'M' // changes with the protocol
	kindResult   byte = 'R'
	kindRefusal  byte = 'E'

	headerBytes = 5
	// smallFrameBytes bounds what a stranger can make us read.
	smallFrameBytes = 1 << 10
	// maxFrameBytes holds a snapshot of the largest cluster.
	maxFrameBytes = 2 << 30
)

var errProtocol = errors.New("the other side does not speak millrace's controller protocol")

// DirectoryID tells a folder from any that later takes its place.
type DirectoryID [16]byte

// NewID returns a random id that, like Kafka's, never starts like a command-line option.
func NewID() DirectoryID {
	for {
		var id DirectoryID
		rand.Read(id[:])
		if id.String()[0] != '-' {
			return id
		}
	}
}

// String returns the id as Kafka writes it.
func (d DirectoryID) String() string { return base64.RawURLEncoding.EncodeToString(d[:]) }

// MarshalText returns String.
func (d DirectoryID) MarshalText() ([]byte, error) { return []byte(d.String()), nil }

// UnmarshalText is the inverse of MarshalText.
func (d *DirectoryID) UnmarshalText(text []byte) error {
	raw, err := base64.RawURLEncoding.DecodeString(string(text))
	if err != nil || len(raw) != len(d) {
		return errors.New("a directory id is malformed")
	}
	*d = DirectoryID(raw)
	return nil
}

// Identity is who is at one end of a connection.
type Identity struct {
	Cluster   string // empty until the node has founded or found one
	Node      int32
	Directory DirectoryID
	// Generation is that of the node's quorum: when it was rebuilt, in Unix milliseconds, or 0 if it never was.
	Generation int64 `json:",omitempty"`
	Abilities
}

// Abilities is what a running node can do. The first release announces none, and ignores those of others.
type Abilities struct {
	Level       int16 `json:",omitempty"` // its highest feature level
	MemoryBytes int64 `json:",omitempty"`
}

// ForeignError says that the other side belongs to another cluster.
type ForeignError struct{ Identity }

func (e *ForeignError) Error() string {
	return fmt.Sprintf("node %d belongs to another cluster, %.40q", e.Node, e.Cluster)
}

func (id Identity) check(other Identity) error {
	bothAreKnown := id.Cluster != "" && other.Cluster != ""
	if bothAreKnown && id.Cluster != other.Cluster {
		return &ForeignError{other}
	}
	if bothAreKnown {
		return id.checkGeneration(other)
	}
	return nil
}

// sharesCluster reports whether both sides are settled in one cluster, which they then are for good.
func (id Identity) sharesCluster(other Identity) bool {
	return id.Cluster != "" && id.Cluster == other.Cluster
}

func writeFrame(conn net.Conn, kind byte, value any) error {
	body, err := json.Marshal(value)
	if err != nil {
		return err
	}
	frame := net.Buffers{binary.BigEndian.AppendUint32([]byte{kind}, uint32(len(body))), body}
	_, err = frame.WriteTo(conn)
	return err
}

// readFrame takes memory only for the bytes that really come.
func readFrame(conn io.Reader, limit uint32) (kind byte, body []byte, err error) {
	var header [headerBytes]byte
	if _, err := io.ReadFull(conn, header[:]); err != nil {
		return 0, nil, err
	}
	length := binary.BigEndian.Uint32(header[1:])
	if length > limit {
		return 0, nil, errProtocol
	}
	var buffer bytes.Buffer
	_, err = io.CopyN(&buffer, conn, int64(length))
	return header[0], buffer.Bytes(), err
}

func readGreeting(conn io.Reader) (Identity, error) {
	var other Identity
	kind, body, err := readFrame(conn, smallFrameBytes)
	if err != nil {
		return other, err
	}
	if kind != kindGreeting {
		return other, errProtocol
	}
	if err := json.Unmarshal(body, &other); err != nil {
		return other, errProtocol
	}
	return other, nil
}
