package rebuild

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"net"
	"time"

	"millrace/internal/controller/quorum"
	"millrace/internal/state/metadata"
	"millrace/internal/transport"
	"millrace/internal/transport/certs"
)

// compareWithOthers holds the source against the other copies of the metadata that can be found, and picks a generation above them all.
func (p *Plan) compareWithOthers(ctx context.Context) error {
	dialer, err := p.dialer()
	if err != nil {
		return err
	}
	latest := max(p.Source.generation, p.folders.Generation())
	for _, other := range quorum.Survey(ctx, dialer, p.settings.Controllers) {
		if other.Cluster != p.Source.Cluster {
			continue
		}
		if other.Leads {
			return fmt.Errorf("node %d, at %s, leads a quorum that works; start this node as usual, or stop every controller to go back to older metadata",
				other.Node, other.Address)
		}
		latest = max(latest, other.Generation)
		if other.Log.Index > p.Source.end {
			p.warn("Node %d has a longer log, and so probably later changes. Consider stopping that node, and recovering there.", other.Node)
		}
	}
	if own, err := readFolder(p.Folder); err == nil {
		latest = max(latest, own.generation)
		if own.Image.Index() > p.Source.Image.Index() {
			p.warn("This node's own log has later changes. To use it, name no other source.")
		}
	}
	if latest > p.Source.generation {
		p.warn("The quorum has been rebuilt since this metadata was saved, at %s.", time.UnixMilli(latest).UTC().Format(time.RFC3339))
	}
	if p.Source.Image.Level() < metadata.Level2 {
		p.warn("The feature level rises to 2, so every node needs this release.")
	}
	p.generation = max(time.Now().UnixMilli(), latest+1, metadata.FirstGeneration)
	if p.generation > metadata.LastGeneration {
		return errors.New("this machine's clock is decades ahead; set it right")
	}
	return nil
}

func (p *Plan) warn(format string, args ...any) {
	p.Warnings = append(p.Warnings, fmt.Sprintf(format, args...))
}

// dialer calls controllers as the node itself would.
func (p *Plan) dialer() (dialer transport.Dialer, err error) {
	link := p.settings.ToControllers
	if link.Logins != nil {
		dialer.Login = func(conn net.Conn) error { return link.Logins.Login().Present(conn) }
	}
	if link.TLS() {
		dialer.TLS, err = certs.Open(link, slog.New(slog.DiscardHandler))
	}
	return dialer, err
}
