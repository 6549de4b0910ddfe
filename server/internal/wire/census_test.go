package wire

import (
	"bytes"
	"encoding/binary"
	"errors"
	"reflect"
	"runtime"
	"strings"
	"testing"

	"github.com/twmb/franz-go/pkg/kmsg"
)

// fill gives each list two entries, and each other field a value that would be a huge length.
func fill(v reflect.Value) {
	switch {
	case v.Kind() == reflect.Struct:
		for declared, value := range v.Fields() {
			if declared.IsExported() {
				fill(value)
			}
		}
	case v.Kind() == reflect.Pointer:
		v.Set(reflect.New(v.Type().Elem()))
		fill(v.Elem())
	case v.Kind() == reflect.Slice:
		v.Set(reflect.MakeSlice(v.Type(), 2, 2))
		fill(v.Index(0))
		fill(v.Index(1))
	case v.Kind() == reflect.String:
		v.SetString("text")
	case v.CanInt():
		v.SetInt(0x7f7f7f7f7f7f7f7f)
	}
}

// eachRequest visits every version of the requests that clients send to brokers.
func eachRequest(visit func(Header, []byte)) {
	for key := range int16(kmsg.RemoveRaftVoter + 1) {
		request := kmsg.RequestForKey(key)
		if request == nil || key >= int16(kmsg.LeaderAndISR) && key <= int16(kmsg.ControlledShutdown) {
			continue
		}
		fill(reflect.ValueOf(request).Elem())
		for version := range request.MaxVersion() + 1 {
			var headerTags []byte
			if request.SetVersion(version); request.IsFlexible() {
				headerTags = []byte{0}
			}
			visit(Header{Key: key, Version: version}, request.AppendTo(headerTags))
		}
	}
}

func TestTheCensusReadsEveryRequestToItsEnd(t *testing.T) {
	eachRequest(func(header Header, data []byte) {
		if _, err := CountEntries(header, data); err != nil {
			t.Errorf("%s v%d: %v", kmsg.NameForKey(header.Key), header.Version, err)
		}
		if _, err := CountEntries(header, data[:max(len(data)-1, 0)]); err == nil && len(data) > 0 {
			t.Errorf("%s v%d: its last byte is not read", kmsg.NameForKey(header.Key), header.Version)
		}
	})
}

func TestTheCensusAddsUpAllLists(t *testing.T) {
	request := kmsg.OffsetFetchRequest{Version: 1, Topics: make([]kmsg.OffsetFetchRequestTopic, 2)}
	for partitions, want := range map[int]error{MaxEntries/2 - 1: nil, MaxEntries / 2: errTooManyEntries} {
		request.Topics[0].Partitions, request.Topics[1].Partitions = make([]int32, partitions), make([]int32, partitions)
		if count, err := CountEntries(Header{Key: request.Key(), Version: 1}, request.AppendTo(nil)); !errors.Is(err, want) || count != 2+2*partitions {
			t.Errorf("with %d partitions a topic: %d entries, %v", partitions, count, err)
		}
	}
}

func TestTheCensusRefusesManyPartitionsUnderAHugeName(t *testing.T) {
	for length, want := range map[int]error{249: nil, 1<<15 - 1: errLongNames} {
		topic := kmsg.OffsetFetchRequestTopic{Topic: strings.Repeat("n", length), Partitions: make([]int32, MaxEntries-1)}
		request := kmsg.OffsetFetchRequest{Version: 1, Topics: []kmsg.OffsetFetchRequestTopic{topic}}
		if _, err := CountEntries(Header{Key: request.Key(), Version: 1}, request.AppendTo(nil)); !errors.Is(err, want) {
			t.Errorf("with a name of %d bytes: %v", length, err)
		}
	}
}

// What has passed the census must cost kmsg no more than its count says, whatever padding follows.
func FuzzCountEntries(f *testing.F) {
	var headers []Header
	eachRequest(func(header Header, data []byte) {
		if headers = append(headers, header); header.Version%4 == 0 {
			f.Add(uint16(len(headers)-1), data)
		}
	})
	f.Add(uint16(40), binary.BigEndian.AppendUint32(nil, 60_000))
	f.Fuzz(func(t *testing.T, pick uint16, data []byte) {
		header := headers[int(pick)%len(headers)]
		data = append(bytes.Clone(data), make([]byte, 64<<10)...)
		count, err := CountEntries(header, data)
		if err != nil {
			return
		}
		request := kmsg.RequestForKey(header.Key)
		if request.SetVersion(header.Version); request.IsFlexible() {
			data, _ = SkipTags(data)
		}
		var before, after runtime.MemStats
		runtime.ReadMemStats(&before)
		_ = request.ReadFrom(data)
		if runtime.ReadMemStats(&after); after.TotalAlloc-before.TotalAlloc > uint64(512*count+4*len(data)+256<<10) {
			t.Fatalf("%s v%d: %d entries took %d bytes", kmsg.NameForKey(header.Key), header.Version, count, after.TotalAlloc-before.TotalAlloc)
		}
	})
}
