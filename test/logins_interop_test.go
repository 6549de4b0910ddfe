//go:build interop

package test

import (
	"crypto/tls"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/twmb/franz-go/pkg/kgo"

	"millrace/internal/kafkatest"
	"millrace/test/internal/harness"
)

// entrance is one way into a broker: a listener, and what a client shows there.
type entrance struct {
	protocol, addr string
	authority      kafkatest.Authority
	certificate    *kafkatest.Identity // only for SSL
	user           kafkatest.User      // only with SASL
}

// name serves a client as its topic, its group and its record.
func (e entrance) name(client string) string {
	return strings.ToLower(client + "-" + e.protocol + "-" + e.user.Mechanism)
}

func (e entrance) tls() *tls.Config {
	if !strings.HasSuffix(e.protocol, "SSL") {
		return nil
	}
	return e.authority.Config(e.certificate)
}

func (e entrance) forJava() []string {
	settings := append(e.authority.Settings(e.certificate), "bootstrap.servers="+e.addr, "security.protocol="+e.protocol)
	if e.user.Name != "" {
		settings = append(settings, "sasl.mechanism="+e.user.Mechanism, "sasl.jaas.config="+e.user.JAAS())
	}
	return settings
}

func (e entrance) forLibrdkafka() []string {
	settings := []string{"bootstrap.servers=" + e.addr, "security.protocol=" + e.protocol}
	if e.tls() != nil {
		settings = append(settings, "ssl.ca.location="+e.authority.TrustStore())
	}
	if e.certificate != nil {
		settings = append(settings, "ssl.certificate.location="+e.certificate.KeyStore(), "ssl.key.location="+e.certificate.KeyStore())
	}
	if e.user.Name != "" {
		settings = append(settings, "sasl.mechanism="+e.user.Mechanism, "sasl.username="+e.user.Name, "sasl.password="+e.user.Password)
	}
	return settings
}

// startWithEveryEntrance also returns one whose logins soon expire. Its user is configured, and the others' SCRAM users are stored.
func startWithEveryEntrance(t *testing.T) (entrances []entrance, expiring entrance) {
	authority, addrs := kafkatest.NewAuthority(t), kafkatest.ClaimAddrs(t, 5)
	users := []kafkatest.User{
		{Mechanism: kafkatest.Plain, Name: "alice", Password: "one"},
		{Mechanism: kafkatest.Scram256, Name: "bob", Password: "two"},
		{Mechanism: kafkatest.Scram512, Name: "carol", Password: "three"},
	}
	expiring = entrance{"SASL_SSL", addrs[4], authority, nil, kafkatest.User{Mechanism: kafkatest.Scram512, Name: "admin", Password: "four"}}
	harness.Standalone(t, authority.Settings(authority.Issue("broker"))...).With(
		fmt.Sprintf("listeners=PLAINTEXT://%s,SSL://%s,SASL_PLAINTEXT://%s,SASL_SSL://%s,EXPIRING://%s", addrs[0], addrs[1], addrs[2], addrs[3], addrs[4]),
		"listener.security.protocol.map=PLAINTEXT:PLAINTEXT,SSL:SSL,SASL_PLAINTEXT:SASL_PLAINTEXT,SASL_SSL:SASL_SSL,EXPIRING:SASL_SSL",
		"listener.name.ssl.ssl.client.auth=required", "sasl.enabled.mechanisms=PLAIN,SCRAM-SHA-256,SCRAM-SHA-512",
		"listener.name.sasl_plaintext.plain.sasl.jaas.config="+users[0].JAAS(), "listener.name.sasl_ssl.plain.sasl.jaas.config="+users[0].JAAS(),
		"listener.name.expiring.sasl.enabled.mechanisms=SCRAM-SHA-512", "listener.name.expiring.scram-sha-512.sasl.jaas.config="+expiring.user.JAAS(),
		"listener.name.expiring.connections.max.reauth.ms=2000", "group.initial.rebalance.delay.ms=0", "offsets.topic.num.partitions=1",
	).Start(t)
	entrances = []entrance{{protocol: "PLAINTEXT", addr: addrs[0], authority: authority}, {protocol: "SSL", addr: addrs[1], authority: authority, certificate: authority.Issue("client")}}
	for _, user := range users {
		if user.Mechanism != kafkatest.Plain {
			kafkatest.Dial(t, addrs[0]).StoreUser(user)
		}
		entrances = append(entrances, entrance{"SASL_PLAINTEXT", addrs[2], authority, nil, user}, entrance{"SASL_SSL", addrs[3], authority, nil, user})
	}
	return entrances, expiring
}

func TestClientsUseEveryListenerAndMechanism(t *testing.T) {
	kafka := harness.Kafka(t)
	entrances, expiring := startWithEveryEntrance(t)
	client := func(client string, test func(t *testing.T, names []string)) {
		t.Run(client, func(t *testing.T) {
			conn := kafkatest.Dial(t, entrances[0].addr)
			var names []string
			for _, e := range entrances {
				names = append(names, conn.CreateTopic(e.name(client), 1).Name)
			}
			test(t, names)
		})
	}
	client("franz-go", func(t *testing.T, names []string) {
		for i, e := range entrances {
			requireLines(t, franzGoThrough(t, e, names[i]), names[i])
		}
	})
	client("kcat", func(t *testing.T, names []string) {
		for i, e := range entrances {
			args := []string{"-t", names[i]}
			for _, setting := range e.forLibrdkafka() {
				args = append(args, "-X", setting)
			}
			run(t, exec.CommandContext(programContext(t), "kcat", append(args, "-P")...), names[i])
			requireLines(t, run(t, exec.CommandContext(programContext(t), "kcat", append(args, "-C", "-c", "1")...), ""), names[i])
		}
	})
	for _, library := range []string{"confluent-kafka", "kafka-python"} {
		client(library, func(t *testing.T, names []string) {
			input := ""
			for i, e := range entrances {
				input += tabbed(e.forLibrdkafka(), names[i])
			}
			requireLines(t, run(t, script(t, "logins.py", library), input), names...)
		})
	}
	client("java", func(t *testing.T, names []string) {
		input := ""
		for i, e := range entrances {
			input += tabbed(e.forJava(), "trip", names[i])
		}
		properties := filepath.Join(t.TempDir(), "admin.properties")
		must(t, os.WriteFile(properties, []byte(strings.Join(expiring.forJava(), "\n")), 0o600))
		configCommand := func(args ...string) string {
			return tabbed(args, "configs", "--bootstrap-server", expiring.addr, "--command-config", properties, "--entity-type", "users", "--entity-name", "dave")
		}
		dave := entrances[len(entrances)-1]
		dave.user.Name, dave.user.Password = "dave", "five"
		input += tabbed(expiring.forJava(), "renew", "renewals") +
			configCommand("--alter", "--add-config", "SCRAM-SHA-512=[iterations=8192,password=five]") + configCommand("--describe") + tabbed(dave.forJava(), "trip", "added") +
			configCommand("--alter", "--delete-config", "SCRAM-SHA-512") + tabbed(dave.forJava(), "trip", "deleted")
		program := kafka.Command(programContext(t), "testdata/Logins.java")
		program.Env = append(os.Environ(), "JDK_JAVA_OPTIONS=-XX:TieredStopAtLevel=1")
		requireLines(t, run(t, program, input), append(names, "failed renewals: 0",
			"SCRAM credential configs for user-principal 'dave' are SCRAM-SHA-512=iterations=8192", "added", "deleted is refused")...)
	})
}

func franzGoThrough(t *testing.T, e entrance, name string) string {
	options := []kgo.Opt{kgo.SeedBrokers(e.addr), kgo.DialTLSConfig(e.tls()), kgo.ConsumerGroup(name), kgo.ConsumeTopics(name)}
	if e.user.Name != "" {
		options = append(options, kgo.SASL(e.user.SASL()))
	}
	client, err := kgo.NewClient(options...)
	must(t, err)
	defer client.Close()
	must(t, client.ProduceSync(programContext(t), &kgo.Record{Topic: name, Value: []byte(name)}).FirstErr())
	fetches := client.PollFetches(programContext(t))
	must(t, fetches.Err())
	return string(fetches.Records()[0].Value)
}

func tabbed(rest []string, first ...string) string {
	return strings.Join(slices.Concat(first, rest), "\t") + "\n"
}

func requireLines(t *testing.T, output string, want ...string) {
	t.Helper()
	for _, line := range want {
		if !slices.Contains(strings.Split(output, "\n"), line) {
			t.Fatalf("no line %q in:\n%s", line, output)
		}
	}
}
