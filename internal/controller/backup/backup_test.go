package backup

import (
	"bytes"
	"crypto/sha256"
	"errors"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"millrace/internal/state/metadata"
)

func sample(t testing.TB) (Backup, []byte) {
	image := &metadata.Image{}
	for i, command := range []metadata.Command{
		metadata.RaiseLevel{Level: metadata.Level2},
		metadata.RegisterBroker{Broker: metadata.Broker{ID: 1}},
		metadata.UnfenceBroker{ID: 1, Epoch: 2},
		metadata.CreateTopics{Topics: []*metadata.Topic{{Name: "t", ID: metadata.TopicID{7}, Partitions: []metadata.Partition{{Replicas: []int32{1}}}}}},
	} {
		image, _ = image.Apply(uint64(i+1), command)
	}
	b := Backup{Origin{Cluster: "c", Broker: 1, Taken: time.Unix(1_800_000_000, 0).UTC(), Confirmed: true}, image.Restore(metadata.FirstGeneration)}
	content, err := b.Encode()
	if err != nil {
		t.Fatal(err)
	}
	return b, content
}

func TestEveryFlippedBitAndEveryCutIsRefused(t *testing.T) {
	_, content := sample(t)
	for i := range content {
		want := errDamaged
		if i < len(signature) {
			want = errNoBackup
		}
		if _, err := Decode(content[:i]); !errors.Is(err, want) {
			t.Fatalf("cut at byte %d: %v", i, err)
		}
		for bit := range 8 {
			flipped := slices.Clone(content)
			flipped[i] ^= 1 << bit
			if _, err := Decode(flipped); !errors.Is(err, want) {
				t.Fatalf("bit %d of byte %d: %v", bit, i, err)
			}
		}
	}
	if _, err := Decode(withChecksum([]byte(signature + "2\n"))); !errors.Is(err, errNewer) {
		t.Errorf("a later version: %v", err)
	}
}

func TestWriteIsPrivateAndReplacesOnlyABackup(t *testing.T) {
	b, content := sample(t)
	folder := t.TempDir()
	path, other := filepath.Join(folder, "backup"), filepath.Join(folder, "server.properties")
	if err := errors.Join(os.WriteFile(path, content, 0o644), os.WriteFile(other, []byte("node.id=1\n"), 0o644)); err != nil {
		t.Fatal(err)
	}
	b.Broker = 2
	if err := Write(path, b); err != nil {
		t.Fatal(err)
	}
	if read, err := Read(path); err != nil || read.Origin != b.Origin || read.Image.Topic("t") == nil {
		t.Errorf("read %+v, %v", read, err)
	}
	if info, err := os.Stat(path); err != nil || info.Mode().Perm() != 0o600 {
		t.Errorf("the file is %v, %v", info, err)
	}
	for refused, want := range map[string]string{other: "not a backup", folder: "not a plain file", filepath.Join(folder, "a/b"): "cannot write in"} {
		if err := Write(refused, b); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%s: %v", refused, err)
		}
	}
	if entries, _ := os.ReadDir(folder); len(entries) != 2 {
		t.Errorf("the folder holds %v", entries)
	}
}

func TestWriteKeepsABackupThatTheNewOneDoesNotSupersede(t *testing.T) {
	b, content := sample(t)
	path := filepath.Join(t.TempDir(), "backup")
	if err := Write(path, b); err != nil {
		t.Fatal(err)
	}
	for want, refused := range map[string]Backup{
		`a backup of cluster "c"`: {Origin{Cluster: "new", Confirmed: true}, b.Image},
		"has later metadata":      {Origin{Cluster: b.Cluster}, &metadata.Image{}},
	} {
		if err := Write(path, refused); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("writing %+v: %v", refused.Origin, err)
		}
	}
	if kept, err := os.ReadFile(path); err != nil || !bytes.Equal(kept, content) {
		t.Errorf("the file has changed: %v", err)
	}
}

// FuzzDecode gives each input its checksum, or none would get past that.
func FuzzDecode(f *testing.F) {
	_, content := sample(f)
	f.Add(content[:len(content)-sha256.Size])
	f.Fuzz(func(t *testing.T, body []byte) {
		b, err := Decode(withChecksum(slices.Clone(body)))
		if err != nil {
			return
		}
		encoded, err := b.Encode()
		if err != nil {
			return // JSON reads some time zones that it does not write.
		}
		again, err := Decode(encoded)
		if err != nil || !bytes.Equal(metadata.EncodeSnapshot(again.Image), metadata.EncodeSnapshot(b.Image)) {
			t.Fatalf("a backup that was written again reads as %+v, %v", again, err)
		}
	})
}
