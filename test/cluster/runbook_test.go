package cluster

import (
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"millrace/test/internal/harness"
)

// A runbook runs the commands of docs/recovery.md on a cluster.
type runbook struct {
	*cluster
	login    []string // the flags of a client command
	password string
	backup   string // stands for the page's file
}

func (c *cluster) runbook(login ...string) *runbook {
	return &runbook{cluster: c, login: login, backup: filepath.Join(c.t.TempDir(), "metadata.backup")}
}

// commandsUnder returns the lines of a section's shell examples.
func commandsUnder(t *testing.T, heading string) (commands []string) {
	page, err := os.ReadFile("../../docs/recovery.md")
	must(t, err)
	_, section, _ := strings.Cut(string(page), "\n## "+heading+"\n")
	section, _, _ = strings.Cut(section, "\n## ")
	for _, example := range strings.Split(section, "```sh\n")[1:] {
		example, _, _ = strings.Cut(example, "```")
		for line := range strings.Lines(strings.TrimSpace(example)) {
			commands = append(commands, strings.TrimSpace(line))
		}
	}
	if len(commands) == 0 {
		t.Fatalf("the runbook has no commands under %q", heading)
	}
	return commands
}

// follow runs a section on a node, and returns all that it printed. It leaves out the commands that contain any of the given texts.
func (r *runbook) follow(heading string, n *node, except ...string) (printed string) {
	r.t.Helper()
	for _, command := range commandsUnder(r.t, heading) {
		if !slices.ContainsFunc(except, func(text string) bool { return strings.Contains(command, text) }) {
			printed += r.do(n, command)
		}
	}
	return printed
}

// do runs a command that must succeed.
func (r *runbook) do(n *node, command string) (printed string) {
	r.t.Helper()
	switch command {
	case "sudo systemctl stop millrace":
		if n.running {
			n.stop()
		}
	case "sudo systemctl start millrace":
		n.spawn()
		n.process.AwaitReady()
	default:
		var status int
		if printed, status = r.try(n, command); status != 0 {
			r.t.Fatalf("%s: status %d:\n%s", command, status, printed)
		}
	}
	return printed
}

// try answers yes where the command would ask.
func (r *runbook) try(n *node, command string) (printed string, status int) {
	r.t.Helper()
	var args []string
	for _, word := range strings.Fields(strings.TrimPrefix(command, "sudo -u millrace "))[1:] {
		switch word {
		case "metadata.backup":
			args = append(args, r.backup)
		case "/etc/millrace/server.properties":
			args = append(args, n.settingsAsFlags()...)
			args = append(args, "--yes")
		case "--finish", "--give-up", "--unclean":
			args = append(args, "--yes", word)
		default:
			args = append(args, word)
		}
	}
	if args[0] != "recover" {
		args = slices.Concat(args, []string{"--bootstrap", r.witnesses()[0].addr()}, r.login)
	}
	process := harness.Command(r.t, args...)
	process.Env = append(os.Environ(), "MILLRACE_CLI_PASSWORD="+r.password)
	var output strings.Builder
	process.Stdout, process.Stderr = &output, &output
	r.network.Attach(n.id, func() int { // recover calls the other controllers
		must(r.t, process.Start())
		return process.Process.Pid
	})
	defer r.network.Detach(process.Process.Pid)
	_ = process.Wait() // The status is in ProcessState.
	return output.String(), process.ProcessState.ExitCode()
}

func (r *runbook) requireRefused(n *node, command, want string) {
	r.t.Helper()
	printed, status := r.try(n, command)
	if status == 0 {
		r.t.Fatalf("%s has succeeded:\n%s", command, printed)
	}
	requireSays(r.t, printed, want)
}

func requireSays(t *testing.T, printed string, texts ...string) {
	t.Helper()
	for _, text := range texts {
		if !strings.Contains(printed, text) {
			t.Fatalf("%q is not in:\n%s", text, printed)
		}
	}
}

func (n *node) settingsAsFlags() (flags []string) {
	for _, setting := range n.launch().Overrides {
		flags = append(flags, "--override", setting)
	}
	return flags
}

func (n *node) destroy() {
	n.kill()
	n.wipe()
}

// awaitStopsSaying waits for a node to end by itself, with an error.
func (n *node) awaitStopsSaying(text string) {
	t := n.cluster.t
	t.Helper()
	if status := n.process.AwaitExit(); status == 0 {
		t.Fatalf("%v has ended without an error", n)
	}
	n.unplug()
	requireSays(t, n.process.Log(), text)
}

// kept returns the names in the node's data folder that match a pattern.
func (n *node) kept(pattern string) []string {
	paths, err := filepath.Glob(filepath.Join(n.dataDir(), pattern))
	must(n.cluster.t, err)
	return paths
}
