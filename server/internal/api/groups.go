package api

import (
	"math"

	"millrace/internal/auth/acl"
	"millrace/internal/controller"
	"millrace/internal/coordinator"
	"millrace/internal/coordinator/group"
	"millrace/internal/kafka/errcode"
	"millrace/server/internal/authz"
	"millrace/server/internal/coordinators"
)

func (c *call) groups() coordinators.Groups { return c.Coordinators.Groups }

func (c *call) groupClient() group.Client { return group.Client{ID: c.clientID, Host: c.clientHost} }

// admitToGroup is for the APIs that take no empty group id. Only offsets may be kept under that.
func (c *call) admitToGroup(right acl.Right, id string) errcode.Code {
	switch {
	case !c.may(right, id):
		return errcode.GroupAuthorizationFailed
	case id == "":
		return errcode.InvalidGroupID
	}
	return errcode.None
}

// askGroup is coordinator.Ask after admitToGroup.
func askGroup[R any](c *call, right acl.Right, id string, handle func(*group.Machine, func(R))) (none R, code errcode.Code) {
	if code := c.admitToGroup(right, id); code != errcode.None {
		return none, code
	}
	return coordinator.Ask(c.ctx, c.groups().Service, id, handle)
}

// startGroup is coordinator.Call for a thread that must not wait. The caller has checked the client's rights.
func startGroup[R any](c *call, id string, isBrief func(*group.Machine) bool, handle func(*group.Machine) R, then func(R, errcode.Code)) {
	request := &coordinator.Request[*group.Machine, R]{
		IsBrief: isBrief, Then: then,
		Handle: func(m *group.Machine, reply func(R)) { reply(handle(m)) },
	}
	request.Start(c.ctx, c.groups().Service, id)
}

// callGroup is askGroup for a request that is answered at once.
func callGroup[R any](c *call, right acl.Right, id string, handle func(*group.Machine) R) (R, errcode.Code) {
	return askGroup(c, right, id, func(m *group.Machine, reply func(R)) { reply(handle(m)) })
}

// outcome is a machine's answer about one group.
type outcome[R any] struct {
	id     string
	result R
	err    error
}

// callEachGroup runs handle for each distinct id on which the client has a right, with one visit to each machine.
// The outcomes are in the order of the ids. Answering repeats would let a small request ask for a huge response.
func callEachGroup[R any](c *call, right acl.Right, ids []string, handle func(*group.Machine, string) (R, error)) []outcome[R] {
	partitions := 1
	if t := c.groups().Image().Topic(controller.OffsetsTopic); t != nil {
		partitions = len(t.Partitions)
	}
	var outcomes []outcome[R]
	places, byPartition := make(map[string]int), make(map[int32][]string)
	for _, id := range ids {
		if _, seen := places[id]; seen {
			continue
		}
		err := c.require(right, id)
		places[id], outcomes = len(outcomes), append(outcomes, outcome[R]{id: id, err: err})
		if index := coordinator.PartitionFor(id, partitions); err == nil {
			byPartition[index] = append(byPartition[index], id)
		}
	}
	for _, ids := range byPartition {
		answers, code := coordinator.Call(c.ctx, c.groups().Service, ids[0], func(m *group.Machine) []outcome[R] {
			answers := make([]outcome[R], len(ids))
			for i, id := range ids {
				answers[i] = outcome[R]{id: id, err: groupRefusal(errcode.NotCoordinator)}
				if m.Holds(id) { // the topic may have just been created
					answers[i].result, answers[i].err = handle(m, id)
				}
			}
			return answers
		})
		for i, id := range ids {
			if code == errcode.None {
				outcomes[places[id]] = answers[i]
			} else {
				outcomes[places[id]].err = groupRefusal(code)
			}
		}
	}
	return outcomes
}

var groupRefusals = map[errcode.Code]string{
	errcode.GroupAuthorizationFailed:  "the ACLs do not allow this client to use the group",
	errcode.InvalidGroupID:            "the group id is empty",
	errcode.NotCoordinator:            "this broker does not coordinate the group",
	errcode.CoordinatorLoadInProgress: "the coordinator is still reading the group's partition of " + controller.OffsetsTopic,
	errcode.CoordinatorNotAvailable:   "the replicas of the group's partition of " + controller.OffsetsTopic + " have not answered in time",
}

// groupRefusal explains a code of askGroup.
func groupRefusal(code errcode.Code) error {
	return &errcode.Error{Code: code, Message: groupRefusals[code]}
}

// groupOperations is the field of a description that says what the client may do.
func (c *call) groupOperations(id string, asked bool) int32 {
	if !asked {
		return math.MinInt32
	}
	return c.operations(authz.GroupRights, id)
}
