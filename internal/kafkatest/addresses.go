package kafkatest

import (
	"testing"

	"millrace/internal/ports"
)

// ClaimAddr returns a loopback address that is the test's own until it ends, and where nothing listens yet. Use it
// in place of port 0 when the address must be known before its listener opens, or is used after that has closed.
func ClaimAddr(t testing.TB) string {
	t.Helper()
	claim, err := ports.NewClaim()
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(claim.Release)
	return claim.Addr
}

// ClaimAddrs returns several such addresses.
func ClaimAddrs(t testing.TB, count int) []string {
	t.Helper()
	addrs := make([]string, count)
	for i := range addrs {
		addrs[i] = ClaimAddr(t)
	}
	return addrs
}
