package kafkaimport

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"

	"millrace/internal/storage/journal"
	"millrace/internal/storage/logformat"
)

// The import reads segments alone, and after a crash of millrace some records may be only in a journal. This file keeps
// those from being left behind unnoticed. The target needs no journal, as all of it is synced before it can be served.

// checkNotMillraces refuses a folder that millrace has written, whatever of Kafka's it has too.
func checkNotMillraces(path string) error {
	if _, err := os.Stat(filepath.Join(path, "identity.json")); err == nil {
		return fmt.Errorf("%s is a data folder of millrace, which needs no import; name it in log.dirs, or copy all of it while its node is stopped", path)
	}
	if info, _ := os.Stat(filepath.Join(path, journal.FolderName)); info == nil || !info.IsDir() {
		return nil
	}
	contents, err := journal.Read(path)
	if err != nil {
		return err
	}
	if len(contents.Entries) > 0 || len(contents.Damage) > 0 {
		err = fmt.Errorf("%s has a journal of millrace, which may hold records that the segments lack; "+
			"put it and the partitions back in their data folder, and start that node and stop it cleanly", path)
	}
	return errors.Join(err, contents.Close())
}

// noteJournalKeys names the partitions that were taken out of a data folder of millrace, and so away from its journal.
func (im *importer) noteJournalKeys() {
	var names []string
	for topic, logs := range im.source.logs {
		for index, log := range logs {
			if len(log.JournalKeys) > 0 && (im.wants(topic) || topic == offsetsTopic || topic == transactionsTopic) {
				names = append(names, logformat.FolderName(topic, index))
			}
		}
	}
	if len(names) > 0 {
		slices.Sort(names)
		im.note("millrace once wrote %s; unless that node had stopped cleanly, its journal may hold later records, which are not carried", some(names))
	}
}
