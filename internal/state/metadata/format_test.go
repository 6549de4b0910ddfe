package metadata

import (
	"bytes"
	"encoding/hex"
	"errors"
	"reflect"
	"slices"
	"strings"
	"testing"

	"millrace/internal/auth/access"
	"millrace/internal/auth/acl"
	"millrace/internal/auth/quota"
	"millrace/internal/auth/sasl"
)

const (
	storedID        = "00000000000000070000000000000000"
	storedNewPart   = "00 00 00 00 04 0204 00 00 00 00 00 00 00"
	storedSettings  = "04 0261 0231 0262 0232"
	storedNewTopic  = "0274" + storedID + "02" + storedNewPart + storedSettings
	storedTopic     = "0274" + storedID + "02" + "02 00 00 00 04 0204 02 02 00 00 00 00 00 00" + storedSettings
	storedBroker    = "02 02 0272 02 024c 0268 888e01" + storedID + "06 00 00 04 02"
	storedEveryList = "01 04 06 08 0202 0204 0206 0208 020a 020c 020e 0210"
)

// samples pins the format: data folders hold these bytes.
var samples = []struct {
	command Command
	stored  string
}{
	{RegisterBroker{Broker{
		ID: 1, Epoch: 1, Rack: "r", Endpoints: []Endpoint{{"L", "h", 9092}}, DirectoryID: idOf(7), Incarnation: 3, MinISR: 2, UncleanElection: true,
	}, -1, StopKilled, nil}, "01 01" + storedBroker + "01 02"},
	{UnfenceBroker{1, 1}, "01 06 02 02"},
	{CreateTopics{[]*Topic{{
		Name: "t", ID: idOf(7), Config: map[string]string{"b": "2", "a": "1"},
		Partitions: []Partition{{Replicas: []int32{1, 2}}},
	}}}, "01 02 02" + storedNewTopic},
	{ReserveProducerIDs{1000}, "01 04 d00f"},
	{DeleteTopics{[]TopicID{idOf(7)}}, "01 03 02" + storedID},
	{Configure{[]ConfigChange{
		{Scope: TopicScope, Topic: idOf(7), Before: map[string]string{"a": "1"}},
		{Scope: BrokerScope, Broker: 1, After: map[string]string{"a": "1"}, Beside: map[int32]map[string]string{AllBrokers: nil}},
		{Scope: GroupScope, Group: "g", After: map[string]string{"b": "2"}},
	}}, "01 0d 06" + "00" + storedID + "02 0261 0231 00 00" + "02 02 00 02 0261 0231 02 01 00" + "04 0267 00 02 0262 0232 00"},
	{UnregisterBroker{1}, "01 08 02"},
	{FenceBroker{1, 2}, "01 05 02 04"},
	{ShutDownBroker{1, 2}, "01 07 02 04"},
	{AlterPartitions{1, 2, []ISRChange{{idOf(7), 3, 4, 5, []Member{{6, 7}}}}}, "01 09 02 04 02" + storedID + "06 08 0a 02 0c0e"},
	{SetCredentials{[]UserCredential{{"m", "u", sasl.Credential{Salt: []byte{1}, StoredKey: []byte{2}, ServerKey: []byte{3}, Iterations: 4}}}, []byte{5}},
		"01 18 02 026d 0275 0201 0202 0203 08 0205"},
	{LoseReplicas{1, 2, true, []PartitionID{{idOf(7), 3}}}, "01 0e 02 04 02 02" + storedID + "06"},
	{ElectLeaders{true, []PartitionID{{idOf(7), 3}}}, "01 0a 02 02" + storedID + "06"},
	{Reassign{true, []Move{{PartitionID{idOf(7), 3}, []int32{1}}}}, "01 0b 02 02" + storedID + "06 02 02"},
	{CreatePartitions{[]Growth{{idOf(7), 1, []Partition{{
		Leader: NoLeader, LeaderEpoch: 2, PartitionEpoch: 3, LastLeader: 4, Replicas: []int32{1}, ISR: []int32{2}, ELR: []int32{3},
		LastKnownELR: []int32{4}, Cached: []int32{5}, Failed: []int32{6}, Adding: []int32{7}, Removing: []int32{8},
	}}}}}, "01 0c 02" + storedID + "02 02" + storedEveryList},
	{CreateACLs{[]acl.Entry{sampleACL}}, "01 14 02" + storedACL},
	{DeleteACLs{[]acl.Entry{sampleACL}}, "01 15 02" + storedACL},
	{AlterQuotas{[]quota.Change{{
		Entity: quota.Entity{User: quota.Part{Scope: quota.Named, Name: "a"}, ClientID: quota.Part{Scope: quota.Default}}, Rates: quota.Rates{3, quota.Remove},
	}}}, "01 16 02 04 0261 02 00 06 01"},
	{RaiseLevel{Level2}, "02 19 04"},
	{SuspendReplicas{Member{1, 2}, true, []PartitionID{{idOf(7), 3}}}, "02 1f 02 04 02 02" + storedID + "06"},
	{VoidFetches{[]FetchedEpoch{{PartitionID{idOf(7), 3}, 4}}}, "02 20 02" + storedID + "06 08"},
	{RegisterBroker{Broker{
		ID: 1, Epoch: 1, Rack: "r", Endpoints: []Endpoint{{"L", "h", 9092}}, DirectoryID: idOf(7), Incarnation: 3, MinISR: 2, UncleanElection: true,
	}, 1, StopUnknown, []PartitionID{{idOf(7), 3}, {idOf(7), 5}}}, "02 37" + storedBroker + "02 04" + "02" + storedID + "04 06 04"},
	{SetCapacity{Capacity{Partitions: 3, ACLs: 4}}, "02 1a 06 08"},
	{DeclareAccess{1, access.Declaration{
		Policy: acl.Policy{Enforced: true, SuperUsers: []string{"s"}}, Principals: []string{"p"}, Authenticates: true, BrokerLogin: access.Login{Mechanism: "m", User: "u"},
	}}, "02 2d 02 02 020273 00 020270 02 026d 0275"},
	{SettleAccess{[]int32{2}, true}, "02 2e 0204 02"},
	{ChangePassword{UserCredential{"m", "u", sasl.Credential{Salt: []byte("s"), StoredKey: []byte("k"), ServerKey: []byte("v"), Iterations: 1}}, []byte("o")},
		"02 2f 026d 0275 0273 026b 0276 02 026f"},
	{ReportHoldings{Member{1, 2}, []int32{3}, []Holding{{"t", idOf(7), []int32{4}, map[string]string{"a": "1"}}}},
		"02 3c 02 04 0206 02 0274" + storedID + "0208 02 0261 0231"},
	{FinishRestoration{}, "02 3d"},
}

const storedACL = "04 08 0274 06553a61 022a 06 04"

var sampleACL = acl.Entry{Pattern: acl.Pattern{Resource: 2, Kind: 4, Name: "t"}, Principal: "U:a", Host: "*", Operation: 3, Permission: 2}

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
		4: "01 00 08 02" + storedBroker + "00 00 00 02" + storedTopic + "00 00 00 d00f 00 00",
		7: "01 00 0e 00 02" + storedBroker + "02 02 02 0261 0231" + "02 0267 02 0262 0232" + "00 02" + storedID + "00 00 d00f 00 00",
	} {
		if got := EncodeSnapshot(replay(commands[:count]...)); !bytes.Equal(got, envelope(t, want)) {
			t.Errorf("the snapshot after %d commands is %x", count, got)
		}
	}
}

func TestUnreadableForms(t *testing.T) {
	for stored, want := range map[string]error{
		"03 04 d00f":           ErrNewerFormat,
		"01 63":                ErrNewerFormat,
		"00 04 d00f":           ErrDamaged,
		"01 00 00 00 00 00":    ErrDamaged,
		"01 04 d00f 00":        ErrDamaged,
		"01 04 8080808020":     ErrDamaged,
		"01 03 feffffffff0f":   ErrDamaged,
		"01 0a 04 00":          ErrDamaged,
		"01 0d 02 06 00 00 00": ErrDamaged,
		"01 ff 00 00":          ErrDamaged,
		"01 03 02 00":          ErrDamaged,
	} {
		if _, err := DecodeCommand(envelope(t, stored)); !errors.Is(err, want) {
			t.Errorf("command %s: got %v, want %v", stored, err, want)
		}
	}
	for stored, want := range map[string]error{
		"03 00": ErrNewerFormat,
		"01 00 00 00 00 00 00 04" + storedTopic + storedTopic + "00 00": ErrDamaged,
	} {
		if _, err := DecodeSnapshot(envelope(t, stored)); !errors.Is(err, want) {
			t.Errorf("snapshot %s: got %v, want %v", stored, err, want)
		}
	}
	stored := envelope(t, samples[2].stored)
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

func TestOutcomesSurviveForwarding(t *testing.T) {
	want := Outcome{Errors: []error{nil, UnknownTopicID(idOf(7))}, FirstProducerID: 3000}
	if got, err := DecodeOutcome(EncodeOutcome(want)); err != nil || !reflect.DeepEqual(got, want) {
		t.Errorf("got %+v, %v", got, err)
	}
	if _, err := DecodeOutcome(EncodeCommand(samples[1].command)); !errors.Is(err, ErrDamaged) {
		t.Errorf("a command was read as an outcome: %v", err)
	}
}

// The target adds the checksum itself, or hardly any input would reach the decoder.
func FuzzDecode(f *testing.F) {
	base := replay(samples[0].command, samples[1].command, samples[2].command)
	seeds := [][]byte{EncodeSnapshot(base), EncodeSnapshot(replayOn(base, samples[5].command))}
	for _, sample := range samples {
		seeds = append(seeds, envelope(f, sample.stored))
	}
	for _, stored := range seeds {
		f.Add(stored[:len(stored)-4])
	}
	f.Fuzz(func(t *testing.T, data []byte) {
		image, err := DecodeSnapshot(withChecksum(data))
		if err != nil {
			command, err := DecodeCommand(withChecksum(data))
			if err != nil {
				return
			}
			image = replayOn(base, command)
		}
		stored := EncodeSnapshot(image)
		if again, err := DecodeSnapshot(stored); err != nil || !bytes.Equal(EncodeSnapshot(again), stored) {
			t.Errorf("the image does not survive a snapshot: %v", err)
		}
	})
}
