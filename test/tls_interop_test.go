//go:build interop

package test

import (
	"context"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"millrace/internal/kafkatest"
	"millrace/test/internal/harness"
)

func TestKcatAndJavaExchangeRecordsOverTLS(t *testing.T) {
	kafka, authority := harness.Kafka(t), kafkatest.NewAuthority(t)
	client, lines := authority.Issue("client"), strings.Repeat(strings.Repeat("x", 999)+"\n", 2000)
	for backend, version := range map[harness.Backend]string{harness.Auto: "TLSv1.3", harness.Epoll: "TLSv1.2"} {
		t.Run(version, func(t *testing.T) {
			ctx, cancel := context.WithTimeout(t.Context(), 3*time.Minute)
			defer cancel()
			addr := kafkatest.ClaimAddr(t)
			broker := harness.Standalone(t, authority.Settings(authority.Issue("broker"))...).
				With(backend.Setting(), "listeners=SSL://"+addr, "ssl.client.auth=required", "ssl.enabled.protocols="+version).Start(t)
			run(t, exec.CommandContext(ctx, "kcat", "-P", "-b", addr, "-t", "t", "-X", "security.protocol=SSL",
				"-X", "ssl.ca.location="+authority.TrustStore(), "-X", "ssl.certificate.location="+client.KeyStore(), "-X", "ssl.key.location="+client.KeyStore()), lines)

			properties := filepath.Join(t.TempDir(), "client.properties")
			must(t, os.WriteFile(properties, []byte(strings.Join(append(authority.Settings(client), "security.protocol=SSL"), "\n")), 0o600))
			got := run(t, kafka.Command(ctx, "org.apache.kafka.tools.consumer.ConsoleConsumer", "--bootstrap-server", addr,
				"--command-config", properties, "--topic", "t", "--partition", "0", "--offset", "earliest", "--max-messages", "2000"), "")
			if !strings.Contains(got, lines) {
				t.Errorf("Java read %d bytes of %d", len(got), len(lines))
			}
			requireNoWarning(t, broker)
		})
	}
}
