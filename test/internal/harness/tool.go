package harness

import (
	"os/exec"
	"strings"
	"testing"
)

// Tool runs one of the binary's commands to its end.
func Tool(t *testing.T, args ...string) (stdout, stderr string, status int) {
	t.Helper()
	path, err := binary()
	if err != nil {
		t.Fatal(err)
	}
	var out, messages strings.Builder
	command := exec.CommandContext(t.Context(), path, args...)
	command.Stdout, command.Stderr = &out, &messages
	if err := command.Run(); command.ProcessState == nil {
		t.Fatal(err)
	}
	return out.String(), messages.String(), command.ProcessState.ExitCode()
}
