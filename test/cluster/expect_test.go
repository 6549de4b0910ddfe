package cluster

import (
	"fmt"
	"reflect"
	"slices"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"

	"millrace/internal/kafkatest"
)

// await polls until the check has no complaint, and fails the test with the last one if patience runs out.
func await(t *testing.T, check func() error) {
	t.Helper()
	awaitWithin(t, kafkatest.Patience, check)
}

func awaitWithin(t *testing.T, patience time.Duration, check func() error) {
	t.Helper()
	for deadline := time.Now().Add(patience); ; time.Sleep(20 * time.Millisecond) {
		err := check()
		if err == nil {
			return
		}
		if time.Now().After(deadline) {
			t.Fatalf("still, after %v: %v", patience, err)
		}
	}
}

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func differs[T any](what string, got, want T) error {
	if reflect.DeepEqual(got, want) {
		return nil
	}
	return fmt.Errorf("%s: got %+v, want %+v", what, got, want)
}

func requireEqual[T any](t *testing.T, what string, got, want T) {
	t.Helper()
	must(t, differs(what, got, want))
}

// requireCode takes nil for success.
func requireCode(t *testing.T, what string, code int16, want *kerr.Error) {
	t.Helper()
	if got := kerr.TypedErrorForCode(code); got != want {
		t.Fatalf("%s: got %v, want %v", what, got, want)
	}
}

// sorted gives nil for an empty list, so that all empty lists are equal.
func sorted(ids []int32) []int32 { return slices.Sorted(slices.Values(ids)) }

func collect[From, To any](list []From, convert func(From) To) []To {
	var converted []To
	for _, element := range list {
		converted = append(converted, convert(element))
	}
	return converted
}
