package quorum

import (
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strings"

	"millrace/internal/storage/datadir"
	"millrace/internal/storage/reserve"
	"millrace/internal/sys/durable"
)

// homeFile has one line: its own identity on its filesystem, and the id of the kernel's boot.
// A copy of the folder shows by the first. A machine that was put back from an image has at least been booted since.
const homeFile = "home"

func homePath(folder string) string { return filepath.Join(folder, homeFile) }

// readHome compares the folder with what its member last saw of it. A folder without the file gives no cause for doubt.
func readHome(folder string) (isCopy, wasRebooted bool) {
	path := homePath(folder)
	content, _ := os.ReadFile(path)
	line, isWhole := strings.CutSuffix(string(content), "\n")
	if !isWhole {
		return false, false
	}
	identity, boot, _ := strings.Cut(line, " ")
	return identity != datadir.FileIdentity(path), boot != datadir.BootID()
}

// MarkHome notes that the member's folder is the one that the quorum knows. It is for a member that has caught up, at feature level 2.
func (m *Member) MarkHome(ctx context.Context) {
	for m.bar.IsAfter(m.position()) { // Its metadata may have been pulled, ahead of its log.
		if !Sleep(ctx, pollInterval) {
			return
		}
	}
	write := func() error {
		err := m.options.Reserve.DrawSparingly(func() error { return writeHome(m.options.Folder) })
		if reserve.NoRoom(err) {
			return nil // The reserve reports a full disk, and the next start tries again.
		}
		return err
	}
	if err := m.awaitWork(ctx, write); err != nil && ctx.Err() == nil {
		m.options.Logger.Warn("cannot mark the metadata's folder, to tell it from an older copy", "error", err.Error())
	}
}

// writeHome does not sync: a power cut leaves this file, the one before it, or one that readHome ignores.
func writeHome(folder string) error {
	path := homePath(folder)
	temp := path + durable.TempSuffix
	file, err := os.Create(temp)
	if err != nil {
		return err
	}
	_, err = fmt.Fprintln(file, datadir.FileIdentity(temp), datadir.BootID())
	if err := errors.Join(err, file.Close()); err != nil {
		return err
	}
	return os.Rename(temp, path)
}
