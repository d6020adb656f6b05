package rollout

import (
	"fmt"
	"maps"
	"slices"
	"time"

	"github.com/skeg-project/skeg/internal/cluster/plan"
	"github.com/skeg-project/skeg/internal/model/records"
	"github.com/skeg-project/skeg/internal/model/versions"
	"github.com/skeg-project/skeg/pkg/config"
	"github.com/skeg-project/skeg/pkg/resources"
)

// An upgrade of etcd's minor restarts each member with the new release. etcd behaves as the old minor until its last member has
// moved, and from then on no member of the old minor can start.
//
//   - Done: after a snapshot, and only while every member is healthy and runs a release that allows the upgrade. The last member
//     waits for rollout.soak, and its grant raises the floor.
//   - Proven: as any restart of etcd.
//   - Undone: until the floor has risen, a rollback restarts the members that have moved with the old release.

// EtcdFloor returns the lowest minor that etcd's members can still run. That is the recorded floor, unless the last member of that
// minor has been removed: etcd then moves on by itself.
func EtcdFloor(state *records.ClusterState) versions.EtcdMinor {
	floor := state.EtcdFloor.Minor()
	if len(etcdMinors(state)) > 0 && len(etcdMembersAt(state, floor)) == 0 {
		return floor + 1
	}
	return floor
}

// etcdMinors returns the minor that each voter runs or is about to run. A voter that has not reported counts as being at the floor.
func etcdMinors(state *records.ClusterState) map[string]versions.EtcdMinor {
	minors := map[string]versions.EtcdMinor{}
	for _, member := range state.ControlPlane() {
		if _, reported := state.Reports[member.Name].Components[config.ComponentEtcd]; member.Voter && reported {
			minors[member.Name] = instanceAt(state, records.Slot{Node: member.Name, Component: config.ComponentEtcd}, true).Shape.Etcd.Minor()
		} else if member.Voter {
			minors[member.Name] = state.EtcdFloor.Minor()
		}
	}
	return minors
}

// etcdMembersAt names the voters that have not moved beyond a minor.
func etcdMembersAt(state *records.ClusterState, minor versions.EtcdMinor) (nodes []string) {
	for node, runs := range etcdMinors(state) {
		if runs <= minor {
			nodes = append(nodes, node)
		}
	}
	return nodes
}

// LastOldEtcd reports whether a node has the only member of several that an upgrade of etcd's minor has still to move.
func LastOldEtcd(state *records.ClusterState, node string) bool {
	minors := etcdMinors(state)
	own, votes := minors[node]
	return votes && len(minors) > 1 && len(etcdMembersAt(state, own)) == 1
}

// UpgradingEtcd reports whether a revision asks for another minor of etcd than the last one that was rolled out, or than a member runs.
func UpgradingEtcd(state *records.ClusterState, revision *records.Revision) bool {
	wanted := revision.Etcd().Minor()
	return wanted != state.Baseline.EtcdMinor.Minor() ||
		slices.ContainsFunc(slices.Collect(maps.Values(etcdMinors(state))), func(runs versions.EtcdMinor) bool { return runs != wanted })
}

// CanReturnEtcd reports whether etcd can still go back to the minor of the last revision that was rolled out.
func CanReturnEtcd(state *records.ClusterState) bool {
	return state.Baseline.EtcdMinor.Minor() >= EtcdFloor(state)
}

// etcdHasMoved says why there is no way back.
func etcdHasMoved(state *records.ClusterState) string {
	return fmt.Sprintf("etcd's last member has moved to %s", EtcdFloor(state))
}

// beginsEtcdMinor reports whether the head asks for a minor of etcd that the last member has not moved to.
func (d *decider) beginsEtcdMinor() bool { return d.head.Etcd().Minor() > EtcdFloor(d.state) }

// raisesEtcdFloor reports whether a step moves the last member to a new minor, after which the upgrade cannot be rolled back.
func (d *decider) raisesEtcdFloor(step plan.Step) bool {
	return step.UpgradesEtcd() && d.beginsEtcdMinor() && len(etcdMembersAt(d.state, step.From.Etcd.Minor())) == 1
}

// recordEtcdMove adds to the grant of a step that changes a member's release. The last member's grant raises the floor, and tells its
// node not to return to the old minor once the new one has run.
func (d *decider) recordEtcdMove(step plan.Step) {
	if baseline := d.baseline(); step.From.Etcd != step.To.Etcd && !baseline.EtcdSoaksSince.IsZero() {
		baseline.EtcdSoaksSince = time.Time{}
		d.outcome.Baseline = &baseline
	}
	if d.raisesEtcdFloor(step) || (step.UpgradesEtcd() && !d.beginsEtcdMinor()) {
		slot := records.Slot{Node: step.Node, Component: step.Component}
		grant := d.outcome.Grants[slot]
		grant.OneWay, d.outcome.EtcdFloor = true, step.To.Etcd.Minor()
		d.putGrant(slot, grant)
	}
}

// awaitingEtcd makes the rollout wait or fail if a step would move a member to another minor unsafely, and reports whether it has to.
func (d *decider) awaitingEtcd(step plan.Step, instances []plan.Instance) bool {
	switch {
	case step.Component != config.ComponentEtcd:
		return false
	case step.To.Etcd.Minor() < EtcdFloor(d.state) && step.To.Etcd.Minor() < step.From.Etcd.Minor():
		d.fail(&resources.Failure{Reason: fmt.Sprintf("etcd cannot go back to %s, since %s", step.To.Etcd, etcdHasMoved(d.state))})
		return true
	case !step.UpgradesEtcd() || !d.beginsEtcdMinor():
		return false // once the floor has risen, the step is the only way on
	}
	if sick, found := unhealthy(instances); found && (sick.Component == config.ComponentEtcd || d.raisesEtcdFloor(step)) {
		d.wait(plan.NotHealthy(sick), instances)
		return true
	}
	for _, member := range d.state.ControlPlane() {
		if !member.Voter && !member.Former {
			d.set(resources.PhaseWaiting, plan.NodeDown(member.Name, member.Name+" has not finished joining etcd"))
			return true
		}
	}
	return d.soakingEtcd(step) || d.unfitEtcdMember(step)
}

// soakingEtcd holds the last member back for rollout.soak, and reports whether it has to. An only member has no others to watch.
func (d *decider) soakingEtcd(step plan.Step) bool {
	soak, baseline := d.head.Config.Rollout.Soak.Std(), d.baseline()
	if soak == 0 || !LastOldEtcd(d.state, step.Node) || slices.Contains(d.current.Waived, resources.Hold{Etcd: true}) {
		return false
	}
	if baseline.EtcdSoaksSince.IsZero() {
		baseline.EtcdSoaksSince = d.facts.Now
		d.outcome.Baseline = &baseline
	}
	until := baseline.EtcdSoaksSince.Add(soak)
	if !d.facts.Now.Before(until) {
		return false
	}
	d.hold(hold{Hold: resources.Hold{Etcd: true, Until: until}, reason: plan.Reason{Code: resources.ReasonEtcdSoaking, Text: fmt.Sprintf(
		"etcd %s soaks until %s, before its last member moves; `skegctl rollout abort` goes back to %s%s",
		step.To.Etcd, until.UTC().Format(time.RFC3339), step.From.Etcd, orProceed)}})
	return true
}

// unfitEtcdMember checks what etcd's members themselves say that they run. An image's tag can differ from what a node was granted.
func (d *decider) unfitEtcdMember(step plan.Step) bool {
	running := d.facts.Survey.EtcdVersions
	if running == nil {
		return false // the leader surveys the members before it writes a grant, and then decides again
	}
	for _, name := range slices.Concat(slices.Sorted(maps.Keys(etcdMinors(d.state))), slices.Sorted(maps.Keys(running))) {
		if running[name].IsZero() {
			d.set(resources.PhaseWaiting, plan.NotHealthy(plan.Instance{Node: name, Component: config.ComponentEtcd}))
			return true
		}
		if err := versions.CheckEtcdMove(running[name], step.To.Etcd.Release(versions.LinkedEtcd)); err != nil {
			d.fail(&resources.Failure{Reason: fmt.Sprintf("etcd on %s is %s, and %v", name, running[name], err)})
			return true
		}
	}
	return false
}

// soaksBefore reports whether step n of a Preview moves the last of several members to a new minor.
func soaksBefore(state *records.ClusterState, steps []plan.Step, n int) bool {
	return steps[n].UpgradesEtcd() && !slices.ContainsFunc(steps[n+1:], plan.Step.UpgradesEtcd) &&
		steps[n].To.Etcd.Minor() > EtcdFloor(state) && len(etcdMinors(state)) > 1
}
