package perf

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"os/exec"
	"slices"
	"strings"
)

// These are git's pathspecs. The pages may differ from the commit that is measured, since a run rewrites them.
var (
	allButPages  = []string{".", ":!*.md", ":!docs"}
	brokerSource = slices.Concat(allButPages, []string{":!perf", ":!cmd/millrace-perf", ":!test", ":!*_test.go", ":!.ci"})
)

// checkout is a working tree that differs from its commit in nothing but pages.
type checkout struct{ root, commit string }

// openCheckout finds the one around the working directory.
func openCheckout(ctx context.Context) (c checkout, err error) {
	c.root, err = c.git(ctx, "rev-parse", "--show-toplevel")
	if err != nil {
		return c, fmt.Errorf("figures are published from millrace's git checkout: %w", err)
	}
	changes, err := c.git(ctx, slices.Concat([]string{"status", "--porcelain", "--untracked-files=normal", "--"}, allButPages)...)
	if err != nil {
		return c, err
	}
	if changes != "" {
		return c, fmt.Errorf("published figures must be those of a commit; commit or remove these changes first:\n%s", changes)
	}
	c.commit, err = c.git(ctx, "rev-parse", "HEAD")
	return c, err
}

// hasBrokerOf reports whether the broker's source is the same as in another commit. An unknown commit has another.
func (c checkout) hasBrokerOf(ctx context.Context, commit string) bool {
	_, err := c.git(ctx, slices.Concat([]string{"diff", "--quiet", commit, c.commit, "--"}, brokerSource)...)
	return err == nil
}

func (c checkout) git(ctx context.Context, args ...string) (string, error) {
	command := exec.CommandContext(ctx, "git", args...)
	command.Dir = c.root
	output, err := command.Output()
	if failure, exited := errors.AsType[*exec.ExitError](err); exited {
		err = fmt.Errorf("git %s: %w: %s", args[0], err, bytes.TrimSpace(failure.Stderr))
	}
	return strings.TrimRight(string(output), "\n"), err
}
