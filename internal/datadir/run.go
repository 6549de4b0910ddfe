package datadir

import (
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"strings"

	"millrace/internal/metadata"
)

const (
	runFile    = "run.json"
	bootIDPath = "/proc/sys/kernel/random/boot_id"
)

// Run is a broker's use of its data folder, from one start to its stop. It tells the next one how it ended.
type Run struct {
	path   string
	record runRecord
}

// runRecord, but for its incarnation, is about the last run that opened partitions.
type runRecord struct {
	Incarnation int64  `json:"incarnation"`
	Epoch       int64  `json:"broker_epoch"`
	BootID      string `json:"boot_id"` // of the kernel whose page cache holds all that was written, if one does
	CleanStop   bool   `json:"clean_stop"`
}

// BeginRun reads how the last run ended. Until Opening, the record of the previous run stands.
func (d *Dir) BeginRun() (*Run, error) {
	r := &Run{path: d.Path, record: runRecord{Epoch: -1}}
	content, err := os.ReadFile(filepath.Join(d.Path, runFile))
	if err != nil && !errors.Is(err, fs.ErrNotExist) {
		return nil, unusable(d.Path, err)
	}
	if err == nil && json.Unmarshal(content, &r.record) != nil {
		return nil, fmt.Errorf("data folder %s has a damaged %s; remove that file", d.Path, runFile)
	}
	return r, nil
}

// Registration counts this start as an incarnation above both the folder's last and the given one,
// and returns what the broker has to say of its past.
func (r *Run) Registration(self metadata.Broker, known *metadata.Broker) (metadata.RegisterBroker, error) {
	// A folder that was restored from a copy has forgotten some of its starts.
	if known != nil && known.DirectoryID == self.DirectoryID {
		r.record.Incarnation = max(r.record.Incarnation, known.Incarnation)
	}
	r.record.Incarnation++
	self.Incarnation = r.record.Incarnation
	stop := metadata.StopUnknown
	if r.record.CleanStop {
		stop = metadata.StopClean
	} else if r.record.BootID != "" && r.record.BootID == bootID() {
		stop = metadata.StopKilled
	}
	return metadata.RegisterBroker{Broker: self, PreviousEpoch: r.record.Epoch, Stop: stop}, r.save()
}

// Opening removes the mark of a clean stop. It must return before any log is changed.
func (r *Run) Opening(epoch int64) error {
	r.record.Epoch, r.record.BootID, r.record.CleanStop = epoch, bootID(), false
	return r.save()
}

// End records a stop after Opening. It is clean only if every log was whole and is on disk.
func (r *Run) End(intact bool) error {
	r.record.BootID, r.record.CleanStop = "", intact
	return r.save()
}

func (r *Run) save() error { return writeJSON(r.path, runFile, r.record) }

// bootID is empty where /proc is hidden. Every crash then counts as a power cut.
func bootID() string {
	id, _ := os.ReadFile(bootIDPath)
	return strings.TrimSpace(string(id))
}
