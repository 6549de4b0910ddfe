package server_test

import (
	"os"
	"strings"
	"testing"

	"github.com/twmb/franz-go/pkg/kmsg"

	"millrace/internal/kafka/errcode"
	"millrace/internal/kafkatest"
)

// kafkaTopicDefaults returns every topic setting of Kafka 4.4 as name=default, and its type by that.
func kafkaTopicDefaults(t *testing.T) (settings []string, types map[string]string) {
	listing, err := os.ReadFile("testdata/kafka-4.4-topic-defaults.txt")
	if err != nil {
		t.Fatal(err)
	}
	types = map[string]string{}
	for line := range strings.Lines(string(listing)) {
		setting, typ, _ := strings.Cut(strings.TrimSpace(line), " ")
		settings, types[setting] = append(settings, setting), typ
	}
	return settings, types
}

func describeTopic(conn *kafkatest.Conn, name string) []kmsg.DescribeConfigsResponseResourceConfig {
	return conn.Do(kafkatest.DescribeConfigsRequest(4, ofTopic, name)).(*kmsg.DescribeConfigsResponse).Resources[0].Configs
}

// tryCreate and tryConfigure return the code and the message of the answer.
func tryCreate(conn *kafkatest.Conn, name string, settings ...string) (errcode.Code, string) {
	answer := conn.Do(kafkatest.CreateTopicsRequest(7, name, 1, settings...)).(*kmsg.CreateTopicsResponse).Topics[0]
	return errcode.Code(answer.ErrorCode), messageOf(answer.ErrorMessage)
}

func tryConfigure(conn *kafkatest.Conn, kind kmsg.ConfigResourceType, name, setting string) (errcode.Code, string) {
	answer := conn.Do(kafkatest.AlterConfigsRequest(1, kind, name, setting)).(*kmsg.IncrementalAlterConfigsResponse).Resources[0]
	return errcode.Code(answer.ErrorCode), messageOf(answer.ErrorMessage)
}

func messageOf(message *string) string {
	if message == nil {
		return ""
	}
	return *message
}

func TestATopicTakesAllOfKafkasDefaultsAndShowsThemAsItsOwn(t *testing.T) {
	folder := "log.dirs=" + t.TempDir()
	broker := start(t, folder)
	settings, types := kafkaTopicDefaults(t)
	const ours = "write.caching=false"
	settings, types[ours] = append(settings, ours), "BOOLEAN"
	topic := kafkatest.Dial(t, broker.Addr()).CreateTopic("t", 1, settings...)
	stop(t, broker)

	conn := kafkatest.Dial(t, start(t, folder).Addr())
	conn.Append(topic, 0, kafkatest.Values("v").Compressed(kafkatest.Gzip))
	described := describeTopic(conn, "t")
	if len(described) != len(settings) {
		t.Errorf("%d settings are described, of Kafka's and ours, which are %d", len(described), len(settings))
	}
	for _, c := range described {
		setting := c.Name + "=" + messageOf(c.Value)
		if c.Value == nil || types[setting] != c.ConfigType.String() || c.Source != kmsg.ConfigSourceDynamicTopicConfig || c.ReadOnly {
			t.Errorf("%s is described as %+v", setting, c)
		}
	}
}

func TestATopicTakesOnlyValuesWhoseMeaningIsMet(t *testing.T) {
	conn := kafkatest.Dial(t, start(t).Addr())
	conn.CreateTopic("t", 1)
	for _, setting := range []string{
		"preallocate=true", "remote.log.copy.disable=true", "remote.log.delete.on.disable=true", "local.retention.bytes=-1",
		"remote.copy.lag.ms=-1", "remote.copy.lag.ms=60000", "remote.copy.lag.bytes=0", "max.decompressed.message.bytes=1",
	} {
		conn.Configure(ofTopic, "t", setting)
		name, value, _ := strings.Cut(setting, "=")
		expectSetting(t, conn, ofTopic, "t", name, value+" from DYNAMIC_TOPIC_CONFIG")
	}
	for setting, want := range map[string]string{
		"remote.storage.enable=true":                "no tiered storage",
		"local.retention.ms=1000":                   "no tiered storage",
		"errors.deadletterqueue.group.enable=true":  "no share groups",
		"remote.copy.lag.ms=-2":                     "from -1",
		"preallocate=maybe":                         "true or false",
		"max.decompressed.message.bytes=2147483640": "to 2147483639",
	} {
		if code, message := tryConfigure(conn, ofTopic, "t", setting); code != errcode.InvalidConfig || !strings.Contains(message, want) {
			t.Errorf("%s: got %d, %q", setting, code, message)
		}
	}
}

func TestARecordMayNotDecompressPastTheLimit(t *testing.T) {
	conn := kafkatest.Dial(t, start(t, "max.decompressed.message.bytes=1000").Addr())
	inheriting, own := conn.CreateTopic("inheriting", 1), conn.CreateTopic("own", 1, "max.decompressed.message.bytes=3000")
	small, large := strings.Repeat("x", 900), strings.Repeat("x", 2000)
	for i, c := range []struct {
		topic kafkatest.Topic
		batch kafkatest.Batch
		want  errcode.Code
	}{
		{inheriting, kafkatest.Values(small, small, small).Compressed(kafkatest.Gzip), errcode.None},
		{inheriting, kafkatest.Values(small, large).Compressed(kafkatest.Gzip), errcode.InvalidRecord},
		{inheriting, kafkatest.Values(large), errcode.None},
		{own, kafkatest.Values(large).Compressed(kafkatest.Zstd), errcode.None},
		{own, kafkatest.Values(strings.Repeat(large, 500)).Compressed(kafkatest.Zstd), errcode.InvalidRecord},
	} {
		if answer := produced(conn.Do(kafkatest.ProduceRequest(9, c.topic, 0, c.batch.Bytes()))); errcode.Code(answer.ErrorCode) != c.want {
			t.Errorf("batch %d got code %d, want %d", i, answer.ErrorCode, c.want)
		}
	}
}

func TestWhatTheFirstLevelCannotReadIsNotStored(t *testing.T) {
	conn := kafkatest.Dial(t, start(t, "feature.level.limit=1").Addr())
	conn.CreateTopic("t", 1, "preallocate=true", "local.retention.ms=-2", "remote.storage.enable=false")
	expect := func(code errcode.Code, message string) {
		t.Helper()
		if code == errcode.None || !strings.Contains(message, "finish the upgrade") {
			t.Errorf("got %d, %q", code, message)
		}
	}
	for _, setting := range []string{
		"preallocate=false", "remote.copy.lag.ms=0", "remote.copy.lag.bytes=-1", "remote.log.copy.disable=true", "remote.log.delete.on.disable=true",
		"local.retention.ms=604800000", "local.retention.bytes=9223372036854775807", "max.decompressed.message.bytes=2147483639",
	} {
		expect(tryCreate(conn, "new", setting))
		expect(tryConfigure(conn, ofTopic, "t", setting))
	}
	expect(tryConfigure(conn, ofBroker, "", "max.decompressed.message.bytes=1000"))

	var described []string
	for _, c := range describeTopic(conn, "t") {
		described = append(described, c.Name+"="+messageOf(c.Value))
	}
	conn.CreateTopic("copy", 1, described...)
}
