package blocking

import (
	"bytes"
	"errors"
	"os"
	"path/filepath"
	"runtime"
	"testing"

	"golang.org/x/sys/unix"

	"millrace/internal/sys/mapped"
)

func TestNoSignalIsLostAndAWaiterHoldsUpNoCollection(t *testing.T) {
	const rounds = 5000
	ping, pong, passes := new(Signal), new(Signal), 0
	go func() {
		for range rounds {
			ping.Wait()
			passes++
			pong.Raise()
		}
	}()
	for round := range rounds {
		if round%1000 == 0 {
			runtime.GC()
		}
		ping.Raise()
		pong.Wait()
		if passes != round+1 {
			t.Fatalf("the other side has passed %d times in round %d", passes, round+1)
		}
	}
}

func TestWriteAtWritesOrSaysWhyNot(t *testing.T) {
	file, err := os.Create(filepath.Join(t.TempDir(), "file"))
	if err != nil {
		t.Fatal(err)
	}
	memory, err := mapped.Anonymous(3)
	if err != nil {
		t.Fatal(err)
	}
	copy(memory, "abc")
	writeErr := WriteAt(int(file.Fd()), memory, 2)
	content, err := os.ReadFile(file.Name())
	if err = errors.Join(writeErr, err, file.Close()); err != nil || !bytes.Equal(content, []byte("\x00\x00abc")) {
		t.Errorf("got %q, %v", content, err)
	}
	if err := errors.Join(WriteAt(-1, memory, 0), mapped.Unmap(memory)); !errors.Is(err, unix.EBADF) {
		t.Errorf("got %v, want EBADF", err)
	}
}
