//go:build interop

package test

import (
	"debug/elf"
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
	"slices"
	"strings"
	"syscall"
	"testing"

	"millrace/internal/kafkatest"
)

// ordinaryUser has a home outside the checkout. It is nobody if the test runs as root.
type ordinaryUser struct {
	t    *testing.T
	home string
}

func newOrdinaryUser(t *testing.T) ordinaryUser {
	home := t.TempDir()
	must(t, os.Chmod(filepath.Dir(home), 0o755))
	must(t, os.Chmod(home, 0o777))
	return ordinaryUser{t, home}
}

func (u ordinaryUser) command(argv ...string) *exec.Cmd {
	command := exec.CommandContext(u.t.Context(), argv[0], argv[1:]...)
	command.Dir, command.Env = u.home, []string{"HOME=" + u.home, "PATH=/usr/bin:/bin"}
	if os.Geteuid() == 0 {
		const nobody = 65534
		command.SysProcAttr = &syscall.SysProcAttr{Credential: &syscall.Credential{Uid: nobody, Gid: nobody}}
	}
	return command
}

func outputOf(t *testing.T, command *exec.Cmd) string {
	t.Helper()
	var complaints strings.Builder
	command.Stderr = &complaints
	output, err := command.Output()
	if err != nil {
		t.Fatalf("%s: %v\n%s%s", command, err, output, &complaints)
	}
	return string(output)
}

func (u ordinaryUser) requireRoundTrip(binary string) {
	t, addr := u.t, kafkatest.ClaimAddr(u.t)
	variable, expect := listenAsSystemd(t)
	broker := u.command(binary, "serve", "--override", "listeners=PLAINTEXT://"+addr, "--override", "admin.listener=")
	broker.Env, broker.Stderr = append(broker.Env, variable), t.Output()
	must(t, broker.Start())
	defer func() {
		must(t, broker.Process.Signal(syscall.SIGTERM))
		must(t, broker.Wait())
	}()
	expect("READY=1")

	outputOf(t, u.command(binary, "topic", "create", "greetings", "-b", addr))
	produce := u.command(binary, "produce", "greetings", "-b", addr)
	produce.Stdin = strings.NewReader("hello\n")
	outputOf(t, produce)
	if got := outputOf(t, u.command(binary, "consume", "greetings", "-b", addr, "--from", "earliest", "--count", "1")); got != "hello\n" {
		t.Errorf("read back %q, want hello", got)
	}
}

func TestInstalledFromTheArchive(t *testing.T) {
	user := newOrdinaryUser(t)
	build := exec.CommandContext(t.Context(), "../packaging/archives.sh", user.home)
	build.Env = append(build.Environ(), "VERSION=v9.8.7")
	outputOf(t, build)
	if checked := outputOf(t, user.command("sha256sum", "--check", "SHA256SUMS")); strings.Count(checked, ": OK") != 2 {
		t.Errorf("want two checksums: %s", checked)
	}
	for arch, machine := range map[string]elf.Machine{"amd64": elf.EM_X86_64, "arm64": elf.EM_AARCH64} {
		name := "millrace-v9.8.7-linux-" + arch
		outputOf(t, user.command("tar", "-xzf", name+".tar.gz"))
		binary, err := elf.Open(filepath.Join(user.home, name, "millrace"))
		must(t, err)
		needsLoader := slices.ContainsFunc(binary.Progs, func(p *elf.Prog) bool { return p.Type == elf.PT_INTERP })
		if binary.Machine != machine || needsLoader {
			t.Errorf("%s: the binary is for %v; dynamic: %v", name, binary.Machine, needsLoader)
		}
		must(t, binary.Close())
		outputOf(t, user.command("grep", "-q", "Mozilla Public License", name+"/THIRD_PARTY_LICENSES"))
	}
	binary := filepath.Join(user.home, "millrace-v9.8.7-linux-"+runtime.GOARCH, "millrace")
	if got := outputOf(t, user.command(binary, "version")); !strings.HasPrefix(got, "millrace v9.8.7 ") {
		t.Errorf("version printed %q", got)
	}
	user.requireRoundTrip(binary)
}

func TestInstalledByGo(t *testing.T) {
	user := newOrdinaryUser(t)
	install := exec.CommandContext(t.Context(), "go", "install", "./cmd/millrace")
	install.Dir = ".."
	install.Env = append(install.Environ(), "GOBIN="+user.home)
	outputOf(t, install)
	user.requireRoundTrip(filepath.Join(user.home, "millrace"))
}
