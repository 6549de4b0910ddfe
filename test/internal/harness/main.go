// Package harness builds the millrace binary and runs it as a user would, for the black-box tests.
package harness

import (
	"flag"
	"fmt"
	"io/fs"
	"os"
	"os/exec"
	"path/filepath"
	"runtime/debug"
	"slices"
	"strings"
	"sync"
	"testing"
)

// Long asks for the lengthy form of the tests that have one.
var Long = flag.Bool("long", false, "run many rounds of the fault tests instead of a few")

// buildDir holds the binary while the tests of one package run.
var buildDir string

// Main is the body of TestMain in every package that uses the harness.
func Main(m *testing.M) {
	if len(os.Args) > 2 && os.Args[1] == denyIOUringArgument {
		exitWith(execWithoutIOUring(os.Args[2:]))
	}
	if len(os.Args) == 4 && os.Args[1] == holdDiskArgument {
		if err := holdDisk(os.Args[2], os.Args[3]); err != nil {
			exitWith(err)
		}
		os.Exit(0)
	}
	var err error
	if buildDir, err = os.MkdirTemp("", "millrace-test-"); err != nil {
		exitWith(err)
	}
	m.Run()
	_ = os.RemoveAll(buildDir)
}

func exitWith(err error) {
	fmt.Fprintln(os.Stderr, "harness:", err)
	os.Exit(2)
}

// Race reports whether the tests, and so the broker, run under the race detector.
func Race() bool {
	info, _ := debug.ReadBuildInfo()
	return info != nil && slices.Contains(info.Settings, debug.BuildSetting{Key: "-race", Value: "true"})
}

// binary builds the broker on first use, with its invariants checked, and with the race detector if the tests have it.
var binary = sync.OnceValues(func() (string, error) {
	if err := dependOnSources(); err != nil {
		return "", err
	}
	path := filepath.Join(buildDir, "millrace")
	build := exec.Command("go", "build", "-buildvcs=false", fmt.Sprint("-race=", Race()), "-tags=invariants", "-o", path, "millrace/cmd/millrace")
	if output, err := build.CombinedOutput(); err != nil {
		return "", fmt.Errorf("build the broker: %w\n%s", err, output)
	}
	return path, nil
})

// dependOnSources lists the product's folders. The tests do not import the broker, so `go test` would replay
// a cached pass after a change to it; but it does watch every folder that a running test has listed.
func dependOnSources() error {
	root, err := exec.Command("go", "list", "-m", "-f", "{{.Dir}}", "millrace").Output()
	if err != nil {
		return fmt.Errorf("find the module's folder: %w", err)
	}
	return filepath.WalkDir(strings.TrimSpace(string(root)), func(_ string, entry fs.DirEntry, _ error) error {
		if entry != nil && entry.Name() == ".git" && entry.IsDir() {
			return filepath.SkipDir
		}
		return nil
	})
}
