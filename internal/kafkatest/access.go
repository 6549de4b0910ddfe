package kafkatest

import (
	"net"
	"strings"
	"testing"

	"github.com/twmb/franz-go/pkg/kmsg"
)

// StandardAuthorizer is the setting that switches ACLs on.
const StandardAuthorizer = "authorizer.class.name=org.apache.kafka.metadata.authorizer.StandardAuthorizer"

// DialFrom is Dial from another loopback address, such as 127.0.0.2, which ACLs can tell from the usual one.
func DialFrom(t testing.TB, host, addr string) *Conn {
	t.Helper()
	socket, err := (&net.Dialer{Timeout: Patience, LocalAddr: &net.TCPAddr{IP: net.ParseIP(host)}}).Dial("tcp", addr)
	if err != nil {
		t.Fatalf("connect to the broker: %v", err)
	}
	c := &Conn{t: t, socket: socket}
	t.Cleanup(c.Close)
	return c
}

// ACL is one entry.
type ACL = kmsg.CreateACLsRequestCreation

// Allow makes an entry for every user on a host. A name like "orders-*" is a prefix.
func Allow(host string, operation kmsg.ACLOperation, resource kmsg.ACLResourceType, name string) ACL {
	entry := ACL{
		ResourceType: resource, ResourceName: name, ResourcePatternType: kmsg.ACLResourcePatternTypeLiteral,
		Principal: "User:*", Host: host, Operation: operation, PermissionType: kmsg.ACLPermissionTypeAllow,
	}
	if prefix, found := strings.CutSuffix(name, "*"); found && prefix != "" {
		entry.ResourceName, entry.ResourcePatternType = prefix, kmsg.ACLResourcePatternTypePrefixed
	}
	return entry
}

// Grant creates entries, and requires success.
func (c *Conn) Grant(entries ...ACL) {
	c.t.Helper()
	for _, result := range c.Do(&kmsg.CreateACLsRequest{Version: 3, Creations: entries}).(*kmsg.CreateACLsResponse).Results {
		c.requireNoError("create an ACL", result.ErrorCode)
	}
}

// DeleteACLsRequest deletes just these entries.
func DeleteACLsRequest(version int16, entries ...ACL) *kmsg.DeleteACLsRequest {
	req := &kmsg.DeleteACLsRequest{Version: version}
	for _, e := range entries {
		req.Filters = append(req.Filters, kmsg.DeleteACLsRequestFilter{
			ResourceType: e.ResourceType, ResourceName: &e.ResourceName, ResourcePatternType: e.ResourcePatternType,
			Principal: &e.Principal, Host: &e.Host, Operation: e.Operation, PermissionType: e.PermissionType,
		})
	}
	return req
}

// Revoke deletes entries, and requires success.
func (c *Conn) Revoke(entries ...ACL) {
	c.t.Helper()
	for _, result := range c.Do(DeleteACLsRequest(3, entries...)).(*kmsg.DeleteACLsResponse).Results {
		c.requireNoError("delete an ACL", result.ErrorCode)
	}
}

// DescribeACLsRequest asks for all entries.
func DescribeACLsRequest(version int16) *kmsg.DescribeACLsRequest {
	return &kmsg.DescribeACLsRequest{
		Version: version, ResourceType: kmsg.ACLResourceTypeAny, ResourcePatternType: kmsg.ACLResourcePatternTypeAny,
		Operation: kmsg.ACLOperationAny, PermissionType: kmsg.ACLPermissionTypeAny,
	}
}

// AlterQuotaRequest sets one quota, or with 0 removes it. A part of the entity is type=name, or a bare type for the default.
func AlterQuotaRequest(version int16, key string, value float64, entity ...string) *kmsg.AlterClientQuotasRequest {
	entry := kmsg.AlterClientQuotasRequestEntry{Ops: []kmsg.AlterClientQuotasRequestEntryOp{{Key: key, Value: value, Remove: value == 0}}}
	for _, text := range entity {
		part := kmsg.AlterClientQuotasRequestEntryEntity{Type: text}
		if entityType, name, named := strings.Cut(text, "="); named {
			part.Type, part.Name = entityType, &name
		}
		entry.Entity = append(entry.Entity, part)
	}
	return &kmsg.AlterClientQuotasRequest{Version: version, Entries: []kmsg.AlterClientQuotasRequestEntry{entry}}
}

// SetQuota sends an AlterQuotaRequest, and requires success.
func (c *Conn) SetQuota(key string, value float64, entity ...string) {
	c.t.Helper()
	c.requireNoError("set a quota", c.Do(AlterQuotaRequest(1, key, value, entity...)).(*kmsg.AlterClientQuotasResponse).Entries[0].ErrorCode)
}
