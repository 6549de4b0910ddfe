package mapped

import (
	"bytes"
	"errors"
	"math/rand/v2"
	"os"
	"path/filepath"
	"testing"
)

func allocatedFile(t *testing.T, length int) (*os.File, []byte) {
	file, err := os.Create(filepath.Join(t.TempDir(), "file"))
	if err != nil {
		t.Fatal(err)
	}
	memory, err := Map(file, length)
	if err = errors.Join(err, Allocate(file, 0, int64(length))); err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() {
		if err := errors.Join(Unmap(memory), file.Close()); err != nil {
			t.Error(err)
		}
	})
	return file, memory
}

func TestWindowZeroesNothingThatWasAppended(t *testing.T) {
	const length = 4<<20 + 100
	file, memory := allocatedFile(t, length)
	random := rand.New(rand.NewPCG(1, 2))
	var window Window
	var nowMs int64
	for size := 0; size < length; {
		data := bytes.Repeat([]byte{1}, min(1+random.IntN(6000), length-size))
		var err error
		switch random.IntN(40) {
		case 0:
			nowMs += random.Int64N(3 * windowLifeMs)
			continue
		case 1: // as when a segment is opened again
			window = Window{}
			continue
		case 2, 3: // as a large batch passes the window by
			_, err = file.WriteAt(data, int64(size))
		default:
			err = window.PrepareUnused(int(file.Fd()), memory, size, size+len(data), nowMs)
			copy(memory[size:], data)
		}
		if err != nil {
			t.Fatal(err)
		}
		size += len(data)
	}
	content, err := os.ReadFile(file.Name())
	if err != nil || len(content) != length || bytes.IndexByte(content, 0) >= 0 {
		t.Errorf("the file has %d of %d bytes, and its first zero at %d: %v", len(content), length, bytes.IndexByte(content, 0), err)
	}
}

func TestWindowDoesNotHideThatItsFileWasCut(t *testing.T) {
	file, memory := allocatedFile(t, 2*pageBytes)
	if err := file.Truncate(0); err != nil {
		t.Fatal(err)
	}
	var window Window
	if err := window.PrepareUnused(int(file.Fd()), memory, pageBytes, pageBytes+1, 0); !errors.Is(err, ErrFault) {
		t.Errorf("got %v, want ErrFault", err)
	}
}
