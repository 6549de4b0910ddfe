package server_test

import (
	"crypto/tls"
	"fmt"
	"os"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kmsg"

	"millrace/internal/kafkatest"
	"millrace/server"
)

func startWithTLS(t *testing.T, authority kafkatest.Authority, settings ...string) *server.Broker {
	t.Helper()
	return start(t, slices.Concat([]string{"listeners=SSL://127.0.0.1:0"}, authority.Settings(authority.Issue("broker")), settings)...)
}

func isServed(conn *kafkatest.Conn) bool {
	conn.Send(kmsg.NewPtrApiVersionsRequest())
	_, err := conn.TryReceive()
	return err == nil
}

func TestRecordsMakeTheRoundTripOverTLS(t *testing.T) {
	authority := kafkatest.NewAuthority(t)
	for _, backend := range backends {
		t.Run(backend, func(t *testing.T) {
			conn := kafkatest.DialTLS(t, startWithTLS(t, authority, "network.backend="+backend).Addr(), authority.Config(nil))
			topic := conn.CreateTopic("t", 1)
			for offset, size := range []int{1, 20_000, 900_000} {
				value := strings.Repeat(fmt.Sprint(offset), size)
				conn.Append(topic, 0, kafkatest.Values(value))
				if got := fetched(conn.Do(kafkatest.FetchRequest(12, topic, 0, int64(offset)))); !strings.Contains(string(got.RecordBatches), value) {
					t.Errorf("a record of %d bytes came back as %d, with code %d", size, len(got.RecordBatches), got.ErrorCode)
				}
			}
		})
	}
}

func TestEachListenerHasItsOwnProtocolAddressAndSettings(t *testing.T) {
	authority, other := kafkatest.NewAuthority(t), kafkatest.NewAuthority(t)
	addrs := kafkatest.ClaimAddrs(t, 3)
	startWithTLS(t, authority,
		fmt.Sprintf("listeners=PLAINTEXT://%s,SSL://%s,STRICT://%s", addrs[0], addrs[1], addrs[2]),
		"advertised.listeners=PLAINTEXT://localhost:1,SSL://localhost:2,STRICT://localhost:3",
		"listener.security.protocol.map=PLAINTEXT:PLAINTEXT,SSL:SSL,STRICT:SSL",
		"listener.name.strict.ssl.client.auth=required", "listener.name.strict.ssl.keystore.location="+other.Issue("strict").KeyStore())
	for i, conn := range []*kafkatest.Conn{
		kafkatest.Dial(t, addrs[0]),
		kafkatest.DialTLS(t, addrs[1], authority.Config(nil)),
		kafkatest.DialTLS(t, addrs[2], other.Config(authority.Issue("client"))),
	} {
		if got := conn.Do(kmsg.NewPtrMetadataRequest()).(*kmsg.MetadataResponse).Brokers[0].Port; got != int32(i+1) {
			t.Errorf("listener %d advertises port %d", i+1, got)
		}
	}
	for who, conn := range map[string]*kafkatest.Conn{
		"plaintext":              kafkatest.Dial(t, addrs[1]),
		"no certificate":         kafkatest.DialTLS(t, addrs[2], other.Config(nil)),
		"a stranger's signature": kafkatest.DialTLS(t, addrs[2], other.Config(other.Issue("client"))),
	} {
		if isServed(conn) {
			t.Errorf("a client with %s is served", who)
		}
	}
}

func TestNewCertificateIsServedWithoutARestart(t *testing.T) {
	authority := kafkatest.NewAuthority(t)
	path := authority.Issue("old").KeyStore()
	broker := startWithTLS(t, authority, "ssl.keystore.location="+path)
	earlier := kafkatest.DialTLS(t, broker.Addr(), authority.Config(nil))
	earlier.Do(kmsg.NewPtrApiVersionsRequest())
	if err := os.Rename(authority.Issue("new").KeyStore(), path); err != nil {
		t.Fatal(err)
	}
	config, shown := authority.Config(nil), ""
	config.VerifyConnection = func(state tls.ConnectionState) error {
		shown = state.PeerCertificates[0].Subject.CommonName
		return nil
	}
	for deadline := time.Now().Add(kafkatest.Patience); shown != "new"; time.Sleep(50 * time.Millisecond) {
		if !isServed(kafkatest.DialTLS(t, broker.Addr(), config)) || time.Now().After(deadline) {
			t.Fatalf("the broker shows %q", shown)
		}
	}
	if !isServed(earlier) {
		t.Error("the earlier connection has ended")
	}
}

func TestDescribeConfigsHidesSecrets(t *testing.T) {
	authority := kafkatest.NewAuthority(t)
	broker := startWithTLS(t, authority, "ssl.key.password=hunter2", "listener.name.ssl.ssl.key.password=hunter2")
	request := kmsg.NewPtrDescribeConfigsRequest()
	request.Version, request.IncludeSynonyms = 4, true
	request.Resources = []kmsg.DescribeConfigsRequestResource{{ResourceType: kmsg.ConfigResourceTypeBroker, ResourceName: "1"}}
	response := kafkatest.DialTLS(t, broker.Addr(), authority.Config(nil)).Do(request).(*kmsg.DescribeConfigsResponse)
	hidden := 0
	for _, setting := range response.Resources[0].Configs {
		if strings.HasSuffix(setting.Name, "ssl.key.password") && setting.IsSensitive && setting.Value == nil && setting.Source == kmsg.ConfigSourceStaticBrokerConfig {
			hidden++
		}
	}
	if hidden != 2 || strings.Contains(string(response.AppendTo(nil)), "hunter2") {
		t.Errorf("%d passwords are described as hidden, or one shows", hidden)
	}
}
