package wire

import "encoding/binary"

type writer struct {
	data     []byte
	flexible bool
}

// startResponse begins a frame in an empty buffer, leaving its length for finish.
func startResponse(buffer []byte, correlationID int32, flexible bool) writer {
	w := writer{data: buffer, flexible: flexible}
	w.int32(0)
	w.int32(correlationID)
	w.noTags()
	return w
}

// finish fills in the length of a frame to which extraBytes will be added on the way out.
func (w *writer) finish(extraBytes int) []byte {
	binary.BigEndian.PutUint32(w.data, uint32(len(w.data)-4+extraBytes))
	return w.data
}

func (w *writer) int16(value int16) { w.data = binary.BigEndian.AppendUint16(w.data, uint16(value)) }
func (w *writer) int32(value int32) { w.data = binary.BigEndian.AppendUint32(w.data, uint32(value)) }
func (w *writer) int64(value int64) { w.data = binary.BigEndian.AppendUint64(w.data, uint64(value)) }
func (w *writer) uvarint(value int) { w.data = binary.AppendUvarint(w.data, uint64(value)) }

// length writes that of an array or of bytes; -1 is null.
func (w *writer) length(length int) {
	if w.flexible {
		w.uvarint(length + 1)
	} else {
		w.int32(int32(length))
	}
}

func (w *writer) stringLength(length int) {
	if w.flexible {
		w.uvarint(length + 1)
	} else {
		w.int16(int16(length))
	}
}

func (w *writer) string(text string) {
	w.stringLength(len(text))
	w.data = append(w.data, text...)
}

func (w *writer) stringOrNull(text string) {
	if text == "" {
		w.stringLength(-1)
	} else {
		w.string(text)
	}
}

func (w *writer) noTags() {
	if w.flexible {
		w.data = append(w.data, 0)
	}
}

// ResponseTopic is a topic of a response. The version decides whether its name or its id is sent.
type ResponseTopic struct {
	Name  string
	ID    [16]byte
	Count int
}

func (w *writer) topic(topic *ResponseTopic, byID bool) {
	if byID {
		w.data = append(w.data, topic.ID[:]...)
	} else {
		w.string(topic.Name)
	}
	w.length(topic.Count)
}

// EncodeResponse frames a body that appendBody adds to a buffer.
func EncodeResponse(correlationID int32, flexibleHeader bool, appendBody func([]byte) []byte) []byte {
	w := startResponse(nil, correlationID, flexibleHeader)
	w.data = appendBody(w.data)
	return w.finish(0)
}
