package main

import (
	"maps"
	"strings"
	"testing"
)

func TestSettingsKeepCommasAndEqualsSigns(t *testing.T) {
	got, err := parseSettings([]string{"a=1,2", "b=x=y", "c="})
	if want := map[string]string{"a": "1,2", "b": "x=y", "c": ""}; err != nil || !maps.Equal(got, want) {
		t.Errorf("got %v, %v", got, err)
	}
}

func TestFlagsReachTheOptions(t *testing.T) {
	for args, want := range map[string]string{
		"run":                          "[bootstrap broker] is required",
		"run --bootstrap=":             "no broker to load",
		"run --bootstrap= --max-mib 0": "at least 1 MiB",
		"run --broker name=a":          "no broker to load",
		"run --broker port=1":          `no key "port"`,
		"run --broker pid=x":           "not a process id",
		"run --broker name":            "not key=value",
		"compare --quick --runs 0":     "number of runs",
		"compare --handlers 0":         "0 handlers",
		"compare --folders 0":          "0 folders",
		"publish --within 0s":          "must be positive",
		"report":                       "no results",
		"report --update a.md b.json":  "goes alone",
		"compare --set oops":           "not key=value",
		"compare --set log.dirs=x":     "log.dirs",
		"compare --workloads small,x":  `no workload "x"`,
		"compare --modes durable,x":    `no mode "x"`,
		"compare --backends epoll,x":   `no back end "x"`,
	} {
		root := newRootCommand()
		root.SetArgs(strings.Fields(args))
		if err := root.ExecuteContext(t.Context()); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%s: got %v, want an error with %q", args, err, want)
		}
	}
}

func TestTheRecordedCommandCanBePastedIntoAShell(t *testing.T) {
	if got := commandLine("perf", []string{"--set", "a=1,2", "it's $HOME", ""}); got != `perf --set a=1,2 'it'\''s $HOME' ''` {
		t.Errorf("got %s", got)
	}
}
