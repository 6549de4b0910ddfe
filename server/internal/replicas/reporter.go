// Package replicas tells the controller what becomes of this broker's replicas: which followers their
// leaders want in the ISR, and which of them have lost records or are on a disk that fails or hangs.
package replicas

import (
	"log/slog"

	"millrace/engine"
	"millrace/internal/controller"
	"millrace/internal/storage/datadir"
	"millrace/internal/sys/nudge"
	"millrace/server/internal/catalog"
)

// Options are what a Reporter works with.
type Options struct {
	NodeID   int32
	Metadata *controller.MetadataCache
	Session  *controller.Session
	Engine   *engine.Engine
	Folders  *datadir.Set
	Catalog  *catalog.Catalog
	Logger   *slog.Logger
}

// Reporter tells the controller of the replicas that cannot be counted on, and of what remains of them.
type Reporter struct {
	Options
	lossNews, sickNews, diskNews chan struct{} // each has a value while its watcher has something to look at
}

// NewReporter returns a reporter, which does nothing until it is called.
func NewReporter(options Options) *Reporter {
	return &Reporter{Options: options, lossNews: make(chan struct{}, 1), sickNews: make(chan struct{}, 1), diskNews: make(chan struct{}, 1)}
}

// RolesChanged has the replicas of the changed topics looked over, after a change of the metadata. It does not wait.
func (r *Reporter) RolesChanged() {
	nudge.Send(r.lossNews)
	nudge.Send(r.sickNews)
}
