//go:build interop

package differential

import (
	"cmp"
	"crypto/sha256"
	"fmt"
	"net"
	"path/filepath"
	"reflect"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"millrace/internal/kafkatest"
)

// A normaliser turns replies into fields, and hides only what differs between two Kafkas or is prose.
type normaliser struct {
	topicPrefix string
	brokerAddr  string
	began       time.Time
	aliases     map[any]string // names for ids, so that the same id still reads the same
	fields      transcript
}

// unorderedLists are those that Kafka fills from a hash map, by the type of their elements.
var unorderedLists = map[reflect.Type]bool{
	reflect.TypeFor[kmsg.MetadataResponseTopic]():                    true,
	reflect.TypeFor[kmsg.MetadataResponseTopicPartition]():           true,
	reflect.TypeFor[kmsg.ProduceResponseTopic]():                     true,
	reflect.TypeFor[kmsg.ProduceResponseTopicPartition]():            true,
	reflect.TypeFor[kmsg.ListOffsetsResponseTopic]():                 true,
	reflect.TypeFor[kmsg.ListOffsetsResponseTopicPartition]():        true,
	reflect.TypeFor[kmsg.CreateTopicsResponseTopic]():                true,
	reflect.TypeFor[kmsg.DeleteTopicsResponseTopic]():                true, // shuffled on purpose
	reflect.TypeFor[kmsg.DescribeLogDirsResponseDirTopicPartition](): true,
	reflect.TypeFor[kmsg.ApiVersionsResponseSupportedFeature]():      true,
	reflect.TypeFor[kmsg.ApiVersionsResponseFinalizedFeature]():      true,

	reflect.TypeFor[kmsg.ListConfigResourcesResponseConfigResource](): true,
	reflect.TypeFor[kmsg.AddPartitionsToTxnResponseTopicPartition]():  true,

	reflect.TypeFor[kmsg.ConsumerGroupDescribeResponseGroupMember](): true,
	reflect.TypeFor[kmsg.OffsetDeleteResponseTopic]():                true,
	reflect.TypeFor[kmsg.OffsetDeleteResponseTopicPartition]():       true,

	// These are sorted, but each broker has its own set, which is compared entry by entry.
	reflect.TypeFor[kmsg.ApiVersionsResponseApiKey]():             true,
	reflect.TypeFor[kmsg.CreateTopicsResponseTopicConfig]():       true,
	reflect.TypeFor[kmsg.DescribeConfigsResponseResourceConfig](): true,
}

// identifyingFields tell the elements of a list apart; the first that an element has and sets is used.
var identifyingFields = []string{"Topic", "TopicID", "Partition", "Name", "ApiKey", "NodeID", "ReplicaID", "ResourceName", "FirstOffset", "RelativeOffset", "MemberID"}

func (n *normaliser) add(path, value string) { n.fields = append(n.fields, field{path, value}) }

// addReply leaves out the topics that other scenarios have left behind.
func (n *normaliser) addReply(path string, reply kmsg.Response) {
	isOthers := func(name *string) bool { return name != nil && !strings.HasPrefix(*name, n.topicPrefix) }
	switch reply := reply.(type) {
	case *kmsg.MetadataResponse:
		reply.Topics = slices.DeleteFunc(reply.Topics, func(t kmsg.MetadataResponseTopic) bool { return t.ErrorCode == 0 && isOthers(t.Topic) })
	case *kmsg.DescribeTopicPartitionsResponse:
		reply.Topics = slices.DeleteFunc(reply.Topics, func(t kmsg.DescribeTopicPartitionsResponseTopic) bool { return t.ErrorCode == 0 && isOthers(t.Topic) })
	case *kmsg.ElectLeadersResponse:
		reply.Topics = slices.DeleteFunc(reply.Topics, func(t kmsg.ElectLeadersResponseTopic) bool { return isOthers(&t.Topic) })
	case *kmsg.DescribeLogDirsResponse:
		for i := range reply.Dirs {
			dir := &reply.Dirs[i]
			dir.Topics = slices.DeleteFunc(dir.Topics, func(t kmsg.DescribeLogDirsResponseDirTopic) bool { return isOthers(&t.Topic) })
			dir.TotalBytes, dir.UsableBytes = min(dir.TotalBytes, 1), min(dir.UsableBytes, 1)
		}
	case *kmsg.ListConfigResourcesResponse:
		reply.ConfigResources = slices.DeleteFunc(reply.ConfigResources, func(r kmsg.ListConfigResourcesResponseConfigResource) bool {
			return r.Name != "1" && isOthers(&r.Name)
		})
	case *kmsg.ListGroupsResponse:
		reply.Groups = slices.DeleteFunc(reply.Groups, func(g kmsg.ListGroupsResponseGroup) bool { return isOthers(&g.Group) })
	case *kmsg.DescribeQuorumResponse:
		levelQuorum(reply)
	}
	n.addStruct(path, reflect.ValueOf(reply).Elem())
}

// levelQuorum keeps only the sign of the numbers that depend on a node's past, its clock and its ports.
func levelQuorum(reply *kmsg.DescribeQuorumResponse) {
	for _, topic := range reply.Topics {
		for i := range topic.Partitions {
			p := &topic.Partitions[i]
			p.LeaderEpoch, p.HighWatermark = min(p.LeaderEpoch, 1), min(p.HighWatermark, 1)
			for j := range p.CurrentVoters {
				v := &p.CurrentVoters[j]
				v.LogEndOffset, v.LastFetchTimestamp, v.LastCaughtUpTimestamp = min(v.LogEndOffset, 1), min(v.LastFetchTimestamp, 1), min(v.LastCaughtUpTimestamp, 1)
			}
		}
	}
	for _, node := range reply.Nodes {
		for i := range node.Listeners {
			node.Listeners[i].Port = min(node.Listeners[i].Port, 1)
		}
	}
}

func (n *normaliser) addStruct(path string, value reflect.Value) {
	n.add(path, present)
	for member, content := range value.Fields() {
		memberPath := path + "." + member.Name
		if content.Kind() == reflect.Pointer && !content.IsNil() {
			content = content.Elem()
		}
		switch {
		case member.Name == "RecordBatches":
			n.addBatches(memberPath, content.Bytes())
		case member.Name == "UnknownTags":
			if tags := content.Interface().(kmsg.Tags); tags.Len() > 0 {
				n.add(memberPath, fmt.Sprintf("%x", tags.AppendEach(nil)))
			}
		case content.Kind() == reflect.Struct:
			n.addStruct(memberPath, content)
		case content.Kind() == reflect.Slice && content.Type().Elem().Kind() == reflect.Struct:
			n.addList(memberPath, content)
		default:
			n.add(memberPath, n.describe(member.Name, content))
		}
	}
}

// addList files each element under its identity and not its position, so that one missing element is one
// mismatch. The list's own value is the order of the elements, where that is defined.
func (n *normaliser) addList(path string, list reflect.Value) {
	var order []string
	occurrences := map[string]int{}
	for _, element := range list.Seq2() {
		key := n.identify(element)
		if occurrences[key]++; occurrences[key] > 1 {
			key = fmt.Sprintf("%s#%d", key, occurrences[key])
		}
		order = append(order, key)
		n.addStruct(path+"["+key+"]", element)
	}
	switch {
	case unorderedLists[list.Type().Elem()]:
	case list.IsNil():
		n.add(path, "null")
	default:
		n.add(path, fmt.Sprint(order))
	}
}

func (n *normaliser) identify(element reflect.Value) string {
	for _, name := range identifyingFields {
		content := element.FieldByName(name)
		if content.IsValid() && (content.CanInt() || !content.IsZero()) {
			return strings.Trim(n.describe(name, content), `"`)
		}
	}
	return ""
}

// addBatches leaves out a last batch that was cut short, which Kafka may send and clients discard. CRCs are
// checked here and not compared, since they cover times that the broker sets.
func (n *normaliser) addBatches(path string, data []byte) {
	batches, _, err := kafkatest.SplitBatches(data)
	switch {
	case err != nil:
		n.add(path, "damaged: "+err.Error())
	case data == nil:
		n.add(path, "null")
	default:
		for i := range batches {
			batches[i].CRC = 0
		}
		n.addList(path, reflect.ValueOf(append([]kmsg.RecordBatch{}, batches...)))
	}
}

// describe gives the text of a plain value.
func (n *normaliser) describe(name string, content reflect.Value) string {
	if content.Kind() == reflect.Pointer {
		if content.IsNil() {
			return "null"
		}
		content = content.Elem()
	}
	switch value := content.Interface().(type) {
	case string:
		return n.describeText(name, value)
	case []byte:
		return fmt.Sprintf("%d bytes, hash %.6x", len(value), sha256.Sum256(value))
	case [16]byte:
		if content.IsZero() {
			return "zero"
		}
		return n.alias("id", value)
	}
	if content.CanInt() {
		return n.describeNumber(name, content.Int())
	}
	return fmt.Sprint(content)
}

func (n *normaliser) describeText(name, text string) string {
	if text != "" && (name == "ErrorMessage" || name == "ClusterID" || name == "Documentation") {
		return "some text"
	}
	if (name == "MemberID" || name == "LeaderID") && len(text) >= shortestGrantedMemberID {
		return n.alias("member", text)
	}
	if name == "Dir" && filepath.IsAbs(text) {
		return "an absolute path"
	}
	return strconv.Quote(n.shorten(text))
}

// Scenarios give their members shorter ids than this.
const shortestGrantedMemberID = 22

// A grantedID is a number that a broker chose.
type grantedID struct {
	field string
	value int64
}

func (n *normaliser) describeNumber(name string, number int64) string {
	text := strconv.FormatInt(number, 10)
	switch name {
	case "ErrorCode", "ConfigErrorCode":
		if known := kerr.TypedErrorForCode(int16(number)); known != nil && known.Code == int16(number) {
			return known.Message
		}
	case "Port":
		if _, port, _ := net.SplitHostPort(n.brokerAddr); port == text {
			return "the broker's port"
		}
	case "SessionID":
		if number != 0 {
			return n.alias("session", grantedID{name, number})
		}
	case "ProducerID":
		if number >= 0 && number < inventedProducer {
			return n.alias("producer", grantedID{name, number})
		}
	case "FinalizedFeaturesEpoch":
		if number >= 0 {
			return "a metadata offset"
		}
	case "LogAppendTime", "MaxTimestamp", "Timestamp", "FirstTimestamp", "LastTimestamp", "StartTimestamp":
		if n.began.UnixMilli() <= number && number <= time.Now().UnixMilli() {
			return "the broker's time"
		}
	}
	return text
}

func (n *normaliser) alias(kind string, id any) string {
	n.aliases[id] = cmp.Or(n.aliases[id], fmt.Sprintf("%s %d", kind, len(n.aliases)))
	return n.aliases[id]
}

func (n *normaliser) shorten(topic string) string { return strings.TrimPrefix(topic, n.topicPrefix) }
