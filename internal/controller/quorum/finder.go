package quorum

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"iter"
	"slices"
	"sync"
	"time"

	"millrace/internal/config"
	"millrace/internal/kafka/errcode"
	"millrace/internal/transport/peer"
)

const (
	askAllTimeout = 500 * time.Millisecond
	pollInterval  = 50 * time.Millisecond
)

// pollDelay is shorter than pollInterval at the beginning of a wait, so that nodes that start together find each other at once.
func pollDelay(waitingSince time.Time) time.Duration {
	return min(max(time.Since(waitingSince)/4, time.Millisecond), pollInterval)
}

// status is what a controller tells anyone who asks.
type status struct {
	peer.Identity
	Seats seats
	Leads bool
	Log   Position `json:",omitzero"`
	// CallerStored is the last entry that the caller is known to have stored, if this member has led it.
	CallerStored uint64 `json:",omitempty"`

	// For elections.
	Campaigning         bool
	Leaderless          bool
	LastTerm, LastIndex uint64
	WriteTime           time.Duration `json:",omitempty"`
}

// answer is a status, or why there is none.
type answer struct {
	status
	address string
	err     error
}

// Route is the way to the node that was last known to lead.
type Route struct {
	Address string
	// Valid ends when another node is known to lead, or this one has failed a call.
	Valid context.Context
	end   context.CancelFunc
}

// Finder finds the cluster and its leader, for any kind of node. It is safe for concurrent use.
type Finder struct {
	Client    *peer.Client
	listed    []config.Controller
	surveying chan struct{} // a lock that a caller can give up waiting for

	mu       sync.Mutex
	learned  seats
	answered map[Key]string // the listed address at which each member last answered
	caller   string         // the address of the last member that has called unexpectedly
	route    *Route
	obstacle error
}

// NewFinder returns a finder that starts from the controllers in the settings.
func NewFinder(client *peer.Client, listed []config.Controller) *Finder {
	return &Finder{Client: client, listed: listed, surveying: make(chan struct{}, 1), answered: make(map[Key]string)}
}

// addressOf prefers the settings to the log, so that an operator can move voters. Where the settings
// give no ids, a member is found by who answers there.
func (f *Finder) addressOf(seat Seat) string {
	if i := slices.IndexFunc(f.listed, func(c config.Controller) bool { return c.ID == seat.Node }); i >= 0 {
		return f.listed[i].Address
	}
	f.mu.Lock()
	defer f.mu.Unlock()
	return cmp.Or(f.answered[seat.Key], seat.Address)
}

// noteAnswer remembers who is at a listed address that has no id.
func (f *Finder) noteAnswer(address string, who peer.Identity) {
	if slices.Contains(f.listed, config.Controller{ID: config.UnknownID, Address: address}) {
		f.mu.Lock()
		defer f.mu.Unlock()
		f.answered[keyOf(who)] = address
	}
}

// forgetAnswer goes back to the log's address for a member that could not be reached, as it may have moved again.
func (f *Finder) forgetAnswer(member Key) {
	f.mu.Lock()
	defer f.mu.Unlock()
	delete(f.answered, member)
}

// Learn notes the present members, which can be asked when the listed controllers are gone.
func (f *Finder) Learn(members []Seat) {
	f.mu.Lock()
	defer f.mu.Unlock()
	if len(members) > 0 {
		f.learned = members
	}
}

func (f *Finder) noteCaller(address string) {
	f.mu.Lock()
	defer f.mu.Unlock()
	f.caller = address
}

// addresses returns those of the listed controllers, of the last unexpected caller and of members, without repeats.
func (f *Finder) addresses(members seats) []string {
	var all []string
	f.mu.Lock()
	if f.caller != "" {
		all = append(all, f.caller)
	}
	f.mu.Unlock()
	for _, c := range f.listed {
		all = append(all, c.Address)
	}
	for _, seat := range members {
		if seat.Address != "" {
			all = append(all, f.addressOf(seat))
		}
	}
	slices.Sort(all)
	return slices.Compact(all)
}

func (f *Finder) ask(ctx context.Context, address string, timeout time.Duration) answer {
	ctx, cancel := context.WithTimeout(ctx, timeout)
	defer cancel()
	s, err := peer.Call[status](ctx, f.Client, address, peer.Status, nil)
	if err == nil {
		f.noteAnswer(address, s.Identity)
	}
	return answer{s, address, err}
}

// askAll asks all the addresses at once, and yields the answers as they come.
func (f *Finder) askAll(ctx context.Context, addresses []string, timeout time.Duration) iter.Seq[answer] {
	return func(yield func(answer) bool) {
		answers := make(chan answer, len(addresses))
		for _, address := range addresses {
			go func() { answers <- f.ask(ctx, address, timeout) }()
		}
		for range addresses {
			if !yield(<-answers) {
				return
			}
		}
	}
}

// Leader returns the way to the leader, after asking all once if none is known. Its error is a
// *ForeignClusterError if this node does not belong here; any other may pass.
func (f *Finder) Leader(ctx context.Context) (*Route, error) {
	if route, _ := f.known(); route != nil {
		return route, nil
	}
	select {
	case f.surveying <- struct{}{}:
		defer func() { <-f.surveying }()
	case <-ctx.Done():
		return nil, ctx.Err()
	}
	route, members := f.known()
	if route != nil {
		return route, nil
	}
	var answers []answer
	for a := range f.askAll(ctx, f.addresses(members), askAllTimeout) {
		if a.Cluster == f.Client.Self().Cluster {
			f.Learn(a.Seats)
			if a.Leads {
				return f.follow(a.address), nil
			}
		}
		answers = append(answers, a)
	}
	if err := f.checkCluster(answers); err != nil {
		return nil, err
	}
	if err := firstFailure(answers); err != nil {
		return nil, f.noteObstacle(fmt.Errorf("there is no leader, and %w", err))
	}
	return nil, f.noteObstacle(errors.New("there is no leader"))
}

// IdentifyLeader asks the leader who it is. After an error, another try may succeed.
func (f *Finder) IdentifyLeader(ctx context.Context) (peer.Identity, error) {
	route, err := f.Leader(ctx)
	if err != nil {
		return peer.Identity{}, err
	}
	a := f.ask(ctx, route.Address, askAllTimeout)
	if !a.Leads {
		route.Abandon()
		return peer.Identity{}, ErrNotLeader
	}
	return a.Identity, nil
}

func (f *Finder) known() (*Route, seats) {
	f.mu.Lock()
	defer f.mu.Unlock()
	if f.route != nil && f.route.Valid.Err() != nil {
		f.route = nil
	}
	return f.route, f.learned
}

func (f *Finder) follow(address string) *Route {
	f.mu.Lock()
	defer f.mu.Unlock()
	if f.route != nil {
		if f.route.Address == address && f.route.Valid.Err() == nil {
			return f.route
		}
		f.route.end()
	}
	f.route, f.obstacle = &Route{Address: address}, nil
	f.route.Valid, f.route.end = context.WithCancel(context.Background())
	return f.route
}

// Abandon ends the route, and with it the calls that wait on it.
func (r *Route) Abandon() { r.end() }

// Obstacle says why the last search failed, for a log line.
func (f *Finder) Obstacle() string {
	f.mu.Lock()
	defer f.mu.Unlock()
	if f.obstacle == nil {
		return "the leader has not answered, or lacks a majority"
	}
	return f.obstacle.Error()
}

func (f *Finder) noteObstacle(obstacle error) error {
	f.mu.Lock()
	defer f.mu.Unlock()
	f.obstacle = obstacle
	return obstacle
}

func firstFailure(answers []answer) error {
	for _, a := range answers {
		if a.err != nil {
			return fmt.Errorf("%s does not answer: %w", a.address, a.err)
		}
	}
	return nil
}

// ForeignClusterError says that this node's folder is from another cluster than the controllers it was told of.
type ForeignClusterError struct{ Ours, Theirs, Address string }

func (e *ForeignClusterError) Error() string {
	return fmt.Sprintf("this node's data folder belongs to cluster %q, but the controller at %s belongs to cluster %.40q; "+
		"correct the controller.quorum settings, or set log.dirs and metadata.log.dir to empty folders", e.Ours, e.Address, e.Theirs)
}

// checkCluster blames this node only if most of the others disagree with it: one stray peer must not stop a cluster.
func (f *Finder) checkCluster(answers []answer) error {
	if err := f.superseded(); err != nil {
		return err
	}
	self := f.Client.Self()
	var refusal error
	var others, foreign int
	for _, a := range answers {
		if f.isSelf(a) {
			continue
		}
		others++
		if stranger, ok := errors.AsType[*peer.ForeignError](a.err); ok {
			foreign++
			refusal = &ForeignClusterError{self.Cluster, stranger.Cluster, a.address}
		}
	}
	if 2*foreign > others {
		return refusal
	}
	return nil
}

// isSelf reports whether an answer is this node's own, or from where the settings put this node.
func (f *Finder) isSelf(a answer) bool {
	self := f.Client.Self()
	return a.Identity == self || slices.Contains(f.listed, config.Controller{ID: self.Node, Address: a.address})
}

func (f *Finder) surveyListed(ctx context.Context) []answer {
	return slices.Collect(f.askAll(ctx, f.addresses(nil), askAllTimeout))
}

// AwaitCluster returns the id of the cluster that the listed controllers belong to, once they do.
func (f *Finder) AwaitCluster(ctx context.Context) (string, error) {
	for start := time.Now(); ; {
		cluster, err := clusterOf(f.surveyListed(ctx))
		if cluster != "" {
			return cluster, nil
		}
		_ = f.noteObstacle(err) // The caller's log shows it.
		if !Sleep(ctx, pollDelay(start)) {
			return "", context.Cause(ctx)
		}
	}
}

var errNoCluster = errors.New("the controllers have not founded a cluster yet")

// clusterOf returns the one cluster among the answers. Its error is errNoCluster only if all confirm that there is none.
func clusterOf(answers []answer) (string, error) {
	var found answer
	for _, a := range answers {
		bothAreFounded := found.Cluster != "" && a.Cluster != ""
		if bothAreFounded && a.Cluster != found.Cluster {
			return "", fmt.Errorf("%s and %s belong to different clusters", found.address, a.address)
		}
		if a.Cluster != "" {
			found = a
		}
	}
	if found.Cluster != "" {
		return found.Cluster, nil
	}
	if err := firstFailure(answers); err != nil {
		return "", err
	}
	return "", errNoCluster
}

// Sleep waits, and reports false if ctx ended first.
func Sleep(ctx context.Context, duration time.Duration) bool {
	select {
	case <-time.After(duration):
		return true
	case <-ctx.Done():
		return false
	}
}

// ErrNotLeader is the refusal after which a caller looks for the leader again.
var ErrNotLeader = errcode.Errorf(errcode.NotController, "this node does not lead the metadata quorum at present")
