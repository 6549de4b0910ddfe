package peer

import (
	"context"
	"errors"
	"fmt"
	"time"
)

// A cluster's quorum gets a new generation each time that it is rebuilt. Nodes of two generations exchange nothing
// but their greetings, from which the earlier one learns that its time is over.

// SupersededError says that the cluster's quorum was rebuilt, and that this node still belongs to the one before.
type SupersededError struct{ By Identity }

func (e *SupersededError) Error() string {
	return fmt.Sprintf("the metadata quorum was rebuilt by millrace recover at %s, says node %d, and this node has the metadata from before; "+
		"start it again, and it joins the new quorum", time.UnixMilli(e.By.Generation).UTC().Format(time.RFC3339), e.By.Node)
}

// ErrEarlierGeneration is the refusal of a node that has yet to join the rebuilt quorum.
var ErrEarlierGeneration = errors.New("it still belongs to the quorum from before millrace recover")

// checkGeneration is for two nodes of one cluster.
func (id Identity) checkGeneration(other Identity) error {
	switch {
	case other.Generation > id.Generation:
		return &SupersededError{other}
	case other.Generation < id.Generation:
		return ErrEarlierGeneration
	}
	return nil
}

// Current ends, with a *SupersededError as its cause, once this node has met one of a later generation.
func (c *Client) Current() context.Context { return c.current }

// Meet takes note of another node's greeting.
func (c *Client) Meet(other Identity) {
	if superseded, ok := errors.AsType[*SupersededError](c.Self().check(other)); ok {
		c.supersede(superseded)
	}
}
