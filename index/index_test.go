package index

import (
	"bytes"
	"os"
	"path/filepath"
	"testing"
)

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func openWith(t *testing.T, kind Kind, content []byte) *Index {
	path := filepath.Join(t.TempDir(), "index")
	must(t, os.WriteFile(path, content, 0o644))
	x, err := Open(path, kind, 120)
	must(t, err)
	t.Cleanup(func() { must(t, x.Close()) })
	return x
}

func TestEntriesNeedRoomAndAreStoredInKafkasFormat(t *testing.T) {
	for kind, want := range map[Kind][]byte{
		Offsets: {0, 0, 1, 2, 0, 0, 3, 4},
		Times:   {0, 0, 0, 0, 0, 0, 1, 2, 0, 0, 3, 4},
	} {
		x := openWith(t, kind, nil)
		for _, room := range []int{0, 5} {
			must(t, x.Reserve(room))
			if added, err := x.Append(Entry{0x102, 0x304}, 0); err != nil || added != (room > 0) {
				t.Fatalf("with room for %d: %t, %v", room, added, err)
			}
		}
		must(t, x.Keep(1))
		if got, err := os.ReadFile(x.path); err != nil || !bytes.Equal(got, want) {
			t.Errorf("got %x, %v; want %x", got, err, want)
		}
	}
}

func FuzzOpen(f *testing.F) {
	for _, times := range []bool{false, true} {
		f.Add([]byte{0, 0, 0, 1, 0, 0, 0, 9, 0, 0, 0, 2, 0, 0, 0, 10, 0, 0, 0, 2, 0, 0, 0, 3, 7}, times)
		f.Add(make([]byte, 24), times)
		f.Add(bytes.Repeat([]byte{0xff}, 24), times)
	}
	f.Fuzz(func(t *testing.T, content []byte, times bool) {
		kind := Offsets
		if times {
			kind = Times
		}
		entries := openWith(t, kind, content).Entries()
		for i := range entries.Len() {
			entry := entries.At(i)
			if entry.Key < 0 || entry.Value < 0 || entries.KeysBelow(entry.Key) != i || entries.ValuesBelow(int64(entry.Value)) != i {
				t.Fatalf("entry %d, %+v, is out of order", i, entry)
			}
		}
	})
}

func TestReserveUsesAllOfABlock(t *testing.T) {
	for _, kind := range []Kind{Offsets, Times} {
		path := filepath.Join(t.TempDir(), "index")
		x, err := Open(path, kind, 6000)
		must(t, err)
		inBlock, inAll := blockBytes/int(kind), 6000/int(kind)
		for _, step := range []struct{ reserve, want int }{{0, 0}, {1, inBlock}, {inBlock, inBlock}, {inBlock + 1, inAll}, {1, inAll}} {
			must(t, x.Reserve(step.reserve))
			if info, err := os.Stat(path); err != nil || info.Size() != int64(step.want*int(kind)) {
				t.Errorf("after Reserve(%d) the file is %+v (%v), want %d entries of %d bytes", step.reserve, info, err, step.want, kind)
			}
		}
		must(t, x.Close())
	}
}
