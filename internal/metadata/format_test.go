package metadata

import (
	"bytes"
	"encoding/hex"
	"errors"
	"reflect"
	"slices"
	"strings"
	"testing"
)

const (
	storedID     = "00000000000000070000000000000000"
	storedTopic  = "0274" + storedID + "02 02 04 04 0204 02 02" + "04 0261 0231 0262 0232"
	storedBroker = "02 02 0272 02 024c 0268 888e01"
)

// samples pins version 1 of the format: data folders hold these bytes.
var samples = []struct {
	command Command
	stored  string
}{
	{RegisterBroker{Broker{ID: 1, Epoch: 1, Rack: "r", Endpoints: []Endpoint{{"L", "h", 9092}}}}, "01 01" + storedBroker},
	{CreateTopics{[]*Topic{{
		Name: "t", ID: idOf(7), Config: map[string]string{"b": "2", "a": "1"},
		Partitions: []Partition{{Leader: 1, LeaderEpoch: 2, Replicas: []int32{1, 2}, ISR: []int32{1}}},
	}}}, "01 02 02" + storedTopic},
	{ReserveProducerIDs{1000}, "01 04 d00f"},
	{DeleteTopics{[]TopicID{idOf(7)}}, "01 03 02" + storedID},
}

func withChecksum(data []byte) []byte { return (&encoder{slices.Clone(data)}).finish() }

func envelope(t testing.TB, spacedHex string) []byte {
	t.Helper()
	data, err := hex.DecodeString(strings.ReplaceAll(spacedHex, " ", ""))
	if err != nil {
		t.Fatal(err)
	}
	return withChecksum(data)
}

func TestStoredForm(t *testing.T) {
	var commands []Command
	for _, sample := range samples {
		stored := envelope(t, sample.stored)
		if got := EncodeCommand(sample.command); !bytes.Equal(got, stored) {
			t.Errorf("%T is stored as %x, want %x", sample.command, got, stored)
		}
		if got, err := DecodeCommand(stored); err != nil || !reflect.DeepEqual(got, sample.command) {
			t.Errorf("%T is read as %+v, %v", sample.command, got, err)
		}
		commands = append(commands, sample.command)
	}
	for count, want := range map[int]string{
		3: "01 00 02" + storedBroker + "02" + storedTopic + "00 d00f",
		4: "01 00 02" + storedBroker + "00 02" + storedID + "d00f",
	} {
		if got := EncodeSnapshot(replay(commands[:count]...)); !bytes.Equal(got, envelope(t, want)) {
			t.Errorf("the snapshot after %d commands is %x", count, got)
		}
	}
}

func TestUnreadableForms(t *testing.T) {
	for stored, want := range map[string]error{
		"02 04 d00f":         ErrNewerFormat,
		"01 63":              ErrNewerFormat,
		"00 04 d00f":         ErrDamaged,
		"01 00 00 00 00 00":  ErrDamaged,
		"01 04 d00f 00":      ErrDamaged,
		"01 04 8080808020":   ErrDamaged,
		"01 03 feffffffff0f": ErrDamaged,
		"01 03 02 00":        ErrDamaged,
	} {
		if _, err := DecodeCommand(envelope(t, stored)); !errors.Is(err, want) {
			t.Errorf("command %s: got %v, want %v", stored, err, want)
		}
	}
	for stored, want := range map[string]error{
		"02 00": ErrNewerFormat,
		"01 00 00 04" + storedTopic + storedTopic + "00 00": ErrDamaged,
	} {
		if _, err := DecodeSnapshot(envelope(t, stored)); !errors.Is(err, want) {
			t.Errorf("snapshot %s: got %v, want %v", stored, err, want)
		}
	}
	stored := envelope(t, samples[1].stored)
	for i := range stored {
		flipped := slices.Clone(stored)
		flipped[i] ^= 2
		for _, damaged := range [][]byte{flipped, stored[:i]} {
			if _, err := DecodeCommand(damaged); !errors.Is(err, ErrDamaged) {
				t.Errorf("%x: got %v", damaged, err)
			}
		}
	}
}

// The target adds the checksum itself, or hardly any input would reach the decoder.
func FuzzDecode(f *testing.F) {
	for _, stored := range [][]byte{
		envelope(f, samples[0].stored), envelope(f, samples[1].stored), envelope(f, samples[3].stored),
		EncodeSnapshot(replay(samples[0].command, samples[1].command)),
	} {
		f.Add(stored[:len(stored)-4])
	}
	f.Fuzz(func(t *testing.T, data []byte) {
		image, err := DecodeSnapshot(withChecksum(data))
		if err != nil {
			command, err := DecodeCommand(withChecksum(data))
			if err != nil {
				return
			}
			image = replay(samples[0].command, samples[1].command, command)
		}
		stored := EncodeSnapshot(image)
		if again, err := DecodeSnapshot(stored); err != nil || !bytes.Equal(EncodeSnapshot(again), stored) {
			t.Errorf("the image does not survive a snapshot: %v", err)
		}
	})
}
