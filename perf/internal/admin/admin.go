// Package admin reads a broker's CPU time and profiles over HTTP.
package admin

import (
	"context"
	"errors"
	"fmt"
	"io"
	"math"
	"net/http"
	"net/url"
	"regexp"
	"strconv"
	"strings"
	"sync"
	"time"
)

const (
	patience     = 10 * time.Second
	largestReply = 64 << 20
)

// client follows no redirect, so that a token goes only where it was meant to.
var client = &http.Client{CheckRedirect: func(*http.Request, []*http.Request) error { return http.ErrUseLastResponse }}

// Endpoint is a page of Prometheus metrics, or the root of millrace's admin listener.
type Endpoint struct {
	URL   string
	Token string // sent as a bearer token unless it is empty
}

// Check refuses a URL that cannot work, or that would show a password in messages and results.
func (e Endpoint) Check() error {
	parsed, err := url.Parse(e.URL)
	switch {
	case err == nil && parsed.User != nil:
		return fmt.Errorf("%s holds a user; give a token file in its place", parsed.Redacted())
	case err != nil, parsed.Host == "", parsed.Scheme != "http" && parsed.Scheme != "https":
		return fmt.Errorf("%q is not a URL like http://host:9644", e.URL)
	}
	return nil
}

// At returns the endpoint of a path below this one.
func (e Endpoint) At(path string) Endpoint {
	e.URL = strings.TrimSuffix(e.URL, "/") + path
	return e
}

var cpuSeconds = regexp.MustCompile(`(?m)^process_cpu_seconds_total(?:\{.*\})? +(\S+)`)

// CPUTime reads process_cpu_seconds_total, which the Prometheus JMX exporter has too.
func (e Endpoint) CPUTime(ctx context.Context) (time.Duration, error) {
	page, err := e.get(ctx, patience)
	if err != nil {
		return 0, err
	}
	if match := cpuSeconds.FindSubmatch(page); match != nil {
		if seconds, err := strconv.ParseFloat(string(match[1]), 64); err == nil && seconds >= 0 && !math.IsInf(seconds, 0) {
			return time.Duration(seconds * float64(time.Second)), nil
		}
	}
	return 0, fmt.Errorf("%s gives no process_cpu_seconds_total", e.URL)
}

// CheckProfiles finds out early whether profiles can be had.
func (e Endpoint) CheckProfiles(ctx context.Context) error {
	_, err := e.At("/debug/pprof/").get(ctx, patience)
	return err
}

// CPUProfiles profiles all the nodes at once, for the duration rounded up to seconds.
func CPUProfiles(ctx context.Context, nodes []Endpoint, duration time.Duration) ([][]byte, error) {
	return getAll(ctx, nodes, fmt.Sprintf("/debug/pprof/profile?seconds=%.0f", math.Ceil(duration.Seconds())), duration+patience)
}

// HeapProfiles returns what each node holds after a collection.
func HeapProfiles(ctx context.Context, nodes []Endpoint) ([][]byte, error) {
	return getAll(ctx, nodes, "/debug/pprof/heap?gc=1", patience)
}

func getAll(ctx context.Context, nodes []Endpoint, path string, limit time.Duration) ([][]byte, error) {
	bodies, failures := make([][]byte, len(nodes)), make([]error, len(nodes))
	var all sync.WaitGroup
	for i, node := range nodes {
		all.Go(func() { bodies[i], failures[i] = node.At(path).get(ctx, limit) })
	}
	all.Wait()
	return bodies, errors.Join(failures...)
}

func (e Endpoint) get(ctx context.Context, limit time.Duration) ([]byte, error) {
	ctx, cancel := context.WithTimeout(ctx, limit)
	defer cancel()
	request, err := http.NewRequestWithContext(ctx, http.MethodGet, e.URL, nil)
	if err != nil {
		return nil, err
	}
	if e.Token != "" {
		request.Header.Set("Authorization", "Bearer "+e.Token)
	}
	response, err := client.Do(request)
	if err != nil {
		return nil, err
	}
	defer response.Body.Close() //nolint:errcheck // it was only read
	if response.StatusCode != http.StatusOK {
		return nil, fmt.Errorf("%s answers %d %s", e.URL, response.StatusCode, http.StatusText(response.StatusCode))
	}
	return io.ReadAll(http.MaxBytesReader(nil, response.Body, largestReply))
}
