package backup

import "github.com/twmb/franz-go/pkg/kmsg"

// Question is a private tagged field of DescribeCluster. The response has the answer under the same tag.
// Apache Kafka and the first release ignore it.
type Question uint32

// The questions.
const (
	ForBackup   Question = 10_060 // answered with the content of a backup's file
	ForProgress Question = 10_061 // answered with a Progress, as JSON
)

// Ask adds the question to a request.
func (q Question) Ask(request *kmsg.DescribeClusterRequest) { request.UnknownTags.Set(uint32(q), nil) }

// IsIn reports whether a request has the question.
func (q Question) IsIn(request *kmsg.DescribeClusterRequest) bool {
	_, found := q.find(&request.UnknownTags)
	return found
}

// Answer adds the answer to a response.
func (q Question) Answer(response *kmsg.DescribeClusterResponse, answer []byte) {
	response.UnknownTags.Set(uint32(q), answer)
}

// AnswerIn returns the answer of a response, if it has one.
func (q Question) AnswerIn(response *kmsg.DescribeClusterResponse) (answer []byte, found bool) {
	return q.find(&response.UnknownTags)
}

func (q Question) find(tags *kmsg.Tags) (value []byte, found bool) {
	tags.Each(func(tag uint32, tagged []byte) {
		if tag == uint32(q) {
			value, found = tagged, true
		}
	})
	return value, found
}
