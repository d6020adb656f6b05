package rollout

import (
	"slices"

	"github.com/skeg-project/skeg/internal/cluster/plan"
	"github.com/skeg-project/skeg/internal/model/records"
	"github.com/skeg-project/skeg/internal/model/versions"
	"github.com/skeg-project/skeg/pkg/resources"
)

// fetched reports whether every online node has the binaries and images that the steps need. No node is changed before all can be.
func (d *decider) fetched(steps []plan.Step) bool {
	if !d.head.Config.Rollout.PrePull || len(steps)+len(d.nodeSteps) == 0 {
		return true
	}
	upgrading := slices.ContainsFunc(steps, plan.Step.ChangesRelease) || slices.ContainsFunc(d.nodeSteps, plan.Step.ChangesRelease)
	// awaited has the NeedsHash to wait for, by kind of node. The hash is "" if the revision needs nothing new, so that a fix
	// does not wait for a fetch.
	awaited := map[records.Member]string{}
	for _, member := range d.state.SortedMembers() {
		kind := records.Member{Role: member.Role, Kubelet: member.Kubelet, Pool: member.Pool}
		needs, known := awaited[kind]
		if !known {
			if needs = NeedsHash(d.head, kind); !upgrading && needs == NeedsHash(d.facts.Good, kind) {
				needs = ""
			}
			awaited[kind] = needs
		}
		fetch := d.state.Reports[member.Name].Fetch
		switch {
		case needs == "" || !d.state.Joined(member) || !d.state.Online[member.Name]:
		case fetch.Needs != needs || (fetch.Error != "" && fetch.Revision != d.head.Number):
			d.set(resources.PhasePreparing, plan.Reason{Code: resources.ReasonFetching, Node: member.Name, Text: member.Name + " is fetching binaries and images"})
			return false
		case fetch.Error != "":
			d.fail(&resources.Failure{Node: member.Name, Reason: fetch.Error})
			return false
		}
	}
	return true
}

// snapshotted reports whether the rollout may go on: it begins no new minor of Kubernetes or etcd, or the etcd snapshot before the upgrade has been taken.
func (d *decider) snapshotted(steps []plan.Step) bool {
	if (versions.MinorOf(d.head.Config.Kubernetes.Version) <= d.state.MinorFloor && !d.beginsEtcdMinor()) || d.current.Snapshot != "" {
		return true
	}
	switch {
	case d.facts.SnapshotError != nil:
		d.fail(&resources.Failure{Reason: "the snapshot before the upgrade failed: " + d.facts.SnapshotError.Error()})
	case d.facts.Snapshot == "" && d.awaitingWindow(steps[0]): // a snapshot from days before the upgrade would be of little use
	case d.facts.Snapshot == "" && d.awaitingChecks(d.checksBefore(steps[0])):
	case d.facts.Snapshot == "":
		d.set(resources.PhasePreparing, plan.Reason{Code: resources.ReasonSnapshotting, Text: "taking a snapshot"})
		d.outcome.NeedsSnapshot = true
	default:
		d.current.Snapshot = d.facts.Snapshot
	}
	return d.current.Snapshot != ""
}
