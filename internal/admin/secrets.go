package admin

import (
	"net/http"
	"strings"
)

// Without a token, every user of the host can call the listener. On a node whose clients must log in or obey ACLs,
// they get the figures to alert on, but neither the names of topics and groups nor profiles.

// namelessNode reports all topics and groups under Others while hidesNames says so.
type namelessNode struct {
	Node
	hidesNames func() bool
}

func (n namelessNode) Report() *Report {
	r := n.Node.Report()
	r.NamesHidden = n.hidesNames()
	if !r.NamesHidden {
		return r
	}
	if len(r.Topics) > 0 {
		r.Topics = []Topic{sumOfTopics(r.Topics)}
	}
	if len(r.Groups) > 0 {
		r.Groups = []Group{sumOfGroups(r.Groups)}
	}
	for i := range r.Scrubbing {
		r.Scrubbing[i].Findings = nil
	}
	return r
}

func sumOfTopics(topics []Topic) Topic {
	sum := Topic{Name: Others}
	for _, t := range topics {
		sum.Partitions += t.Partitions
		sum.UnderReplicated += t.UnderReplicated
		sum.Offline += t.Offline
		sum.LogBytes += t.LogBytes
		sum.Add(t.Traffic)
	}
	return sum
}

func sumOfGroups(groups []Group) Group {
	sum := Group{ID: Others, Lags: []Lag{{Topic: Others}}}
	for _, g := range groups {
		sum.Members += g.Members
		for _, lag := range g.Lags {
			sum.Lags[0].Add(lag)
		}
	}
	return sum
}

func withholdProfiles(withheld func() bool, next http.Handler) http.HandlerFunc {
	return func(w http.ResponseWriter, r *http.Request) {
		if strings.HasPrefix(r.URL.Path, "/debug/") && withheld() {
			http.Error(w, "this node has logins or ACLs, so it serves profiles only with admin.token set", http.StatusForbidden)
			return
		}
		next.ServeHTTP(w, r)
	}
}
