package api

import "millrace/server/internal/conn"

// This file tells a connection which threads its requests keep busy, so that it can move to the one that has most of its work.

func (x *produceExchange) noteOwners() {
	c := x.session.conn
	if !c.MayMove() {
		return
	}
	var owners conn.Owners
	for i := range x.work.Parts {
		if partition := x.work.Parts[i].Partition; partition != nil {
			owners.Add(partition.Handler())
		}
	}
	c.NoteOwners(owners)
}

// noteOwners counts only the partitions that had records, as the others cost their handlers nothing.
func (x *fetchExchange) noteOwners() {
	c := x.session.conn
	if !c.MayMove() {
		return
	}
	var owners conn.Owners
	for i, part := range x.answered {
		isRouted := part.Partition != nil // A conversion that reads on lets go of the partitions that it is done with.
		if isRouted && x.response.Partitions[i].RecordBytes > 0 {
			owners.Add(part.Partition.Handler())
		}
	}
	c.NoteOwners(owners)
}
