package rollout

import (
	"cmp"
	"fmt"
	"slices"

	"github.com/skeg-project/skeg/internal/addons/builtin"
	"github.com/skeg-project/skeg/internal/addons/source"
	"github.com/skeg-project/skeg/internal/cluster/plan"
	"github.com/skeg-project/skeg/internal/model/component"
	"github.com/skeg-project/skeg/internal/model/records"
	"github.com/skeg-project/skeg/pkg/resources"
)

// baseline returns the baseline as it is after this decision.
func (d *decider) baseline() records.Baseline {
	return *cmp.Or(d.outcome.Baseline, &d.state.Baseline)
}

// finish ends a rollout that has no step left for any node that is up.
func (d *decider) finish(verdict plan.Verdict, instances []plan.Instance) error {
	for _, member := range d.state.ControlPlane() {
		if member.Voter && d.state.Online[member.Name] && d.state.Reports[member.Name].Revision < d.head.Number {
			d.set(resources.PhaseRolling, plan.Reason{Code: resources.ReasonRevisionPending, Node: member.Name, Text: member.Name + " has not stored the revision yet"})
			return nil
		}
	}
	// A change that restarted nothing does not wait for unhealthy instances. A rollback waits for the instance whose failure caused it.
	if sick, found := unhealthy(d.inScope(instances)); found && (d.anyStepDone() || d.recovering(sick)) {
		d.wait(plan.NotHealthy(sick), d.inScope(instances))
		return nil
	}
	if d.awaitingProof(instances) || d.awaitingProxy() {
		return nil
	}
	if busy, behind := d.startNodeSteps(); busy || d.awaitingChecks(d.owedChecks()) || (behind != nil && !d.leaveBehind(behind, &verdict)) {
		return nil
	}
	return d.conclude(verdict)
}

// moveBaseline records that the head has been rolled out.
func (d *decider) moveBaseline() {
	if baseline := d.baseline(); baseline.Revision != d.head.Number {
		baseline.EtcdMinor = d.head.Etcd().Minor().Stored()
		baseline.Revision, baseline.Version = d.head.Number, d.head.SettledVersion()
		if baseline.Soak = d.soakAfter(baseline.Soak); d.head.Soaks() {
			// The second half may be days away, and waits for its own window and pools.
			d.current.Waived = slices.DeleteFunc(slices.Clone(d.current.Waived), func(h resources.Hold) bool { return h.Check == "" })
		}
		d.outcome.Baseline = &baseline
		if floor := EtcdFloor(d.state); floor > d.state.EtcdFloor.Minor() {
			d.outcome.EtcdFloor = floor // the last old member was removed
		}
	}
}

// conclude counts the head as rolled out, and begins the next minor of an upgrade. The rollout is complete only if no node is
// behind, because it is down or its pool is paused.
func (d *decider) conclude(verdict plan.Verdict) error {
	if d.awaitingRewrite() {
		return nil
	}
	if d.head.Rotation.Active() {
		d.endPhase(verdict)
		return nil
	}
	if d.moveBaseline(); len(d.head.RemainingVersions) == 0 && !d.head.Soaks() {
		d.current.Waived = nil // a node that catches up later waits again
	}
	if d.closeServedReboots(); d.failForLeftovers() {
		return nil
	}
	if d.head.Soaks() {
		d.holdForSoak(verdict)
		return nil
	}
	if verdict.Behind != nil {
		d.set(resources.PhaseWaiting, verdict.Wait)
		d.current.Behind = verdict.Behind[:min(len(verdict.Behind), storedBehind)]
		return nil
	}
	d.set(resources.PhaseComplete, d.leftovers())
	if len(d.paused) > 0 && !d.holdForPausedPools() {
		return nil
	}
	if len(d.head.RemainingVersions) == 0 {
		return nil
	}
	d.current.Continues = true
	next := Successor(d.state, d.head, Author, "upgrade to "+d.head.RemainingVersions[0].String(), d.facts.Now)
	next.RolledOut, next.Reboots = d.head.Number, UnfinishedReboots(d.state)
	if next.Config.Rollout.Soak > 0 {
		next.SoakFrom = d.head.Config.Kubernetes.Version
	}
	d.outcome.Revision = next
	return SetVersion(next, d.head.RemainingVersions)
}

// closeServedReboots records the requests, oldest first, that every node has served.
func (d *decider) closeServedReboots() {
	unfinished := UnfinishedReboots(d.state)
	for _, request := range d.head.Reboots {
		if len(unfinished) > 0 && request.Number == unfinished[0].Number {
			return
		}
		if baseline := d.baseline(); request.Number > baseline.Rebooted {
			baseline.Rebooted = request.Number
			d.outcome.Baseline = &baseline
		}
	}
}

// inScope returns the instances whose health the rollout is responsible for. Except in a rollback, it leaves out those that were
// broken before the rollout and have no step in it. A fix for one component must not be rolled back because another is still
// broken.
func (d *decider) inScope(instances []plan.Instance) []plan.Instance {
	return slices.DeleteFunc(slices.Clone(instances), func(i plan.Instance) bool {
		return d.head.Undoes == 0 && slices.Contains(d.current.Broken, slotName(i)) &&
			!slices.ContainsFunc(d.current.Steps, func(s resources.Step) bool { return s.Node == i.Node && s.Component == i.Component })
	})
}

// recovering reports whether the head rolls back a failure of this instance, and the instance still has time to recover.
func (d *decider) recovering(instance plan.Instance) bool {
	failure := d.state.Rollouts[d.head.Undoes].Failure
	return failure != nil && failure.Node == instance.Node && failure.Component == instance.Component &&
		d.facts.Now.Sub(d.current.Started) < d.head.Config.Rollout.StepTimeout.Std()
}

// awaitingProof makes the rollout wait if a node went down before its step could prove the new settings of a leader-elected
// component, and reports whether it has to. Until the settings are proven, the rollout must be able to roll back.
func (d *decider) awaitingProof(instances []plan.Instance) bool {
	target := Target(d.state, d.head)
	for _, down := range instances {
		if down.Online || !component.Elected(down.Component) || !d.needsProof(down.Component) {
			continue
		}
		var changed, proven bool
		for _, i := range instances {
			grant, status := d.state.Grants[records.Slot{Node: i.Node, Component: i.Component}], d.state.Reports[i.Node].Components[i.Component]
			if i.Component == down.Component && grant.Revision > d.state.Baseline.Revision && grant.Settings.Shape() == target.Shapes[i.Component] {
				changed = true
				proven = proven || (grant.Prover != "" && status.Grant == grant.Serial && !status.Probation && status.Failure == nil)
			}
		}
		if changed && !proven && (down.Busy || down.Shape != target.Shapes[down.Component]) {
			d.set(resources.PhaseWaiting, plan.NodeDown(down.Node,
				fmt.Sprintf("%s went down before its step could prove the new settings of %s", down.Node, down.Component)))
			return true
		}
	}
	return false
}

// awaitingProxy makes an upgrade wait until kube-proxy is ready, and reports whether it has to. The upgrade fails if the wait
// outlasts the step timeout while every node is up.
func (d *decider) awaitingProxy() bool {
	reason := plan.Reason{Code: resources.ReasonProxyPending, Text: d.proxyPending()}
	if reason.Text == "" {
		return false
	}
	for _, member := range d.state.SortedMembers() {
		if member.Kubelet && d.state.Joined(member) && !d.state.Online[member.Name] {
			d.set(resources.PhaseWaiting, plan.NodeDown(member.Name, "kube-proxy is not ready, and "+member.Name+" is down"))
			return true
		}
	}
	if d.overdue(reason) {
		d.fail(&resources.Failure{Reason: reason.Text})
	} else {
		d.set(resources.PhaseRolling, reason)
	}
	return true
}

// proxyPending says what kube-proxy has still to do in an upgrade, or returns "".
func (d *decider) proxyPending() string {
	if !d.changesVersion() || d.head.Soaks() || !d.head.Config.Proxy.Enabled {
		return ""
	}
	const waiting = "kube-proxy is not ready: "
	status := d.state.Statuses[builtin.Proxy]
	if status.Inputs != source.Sources(&d.head.Config, d.baseline().Builtins)[builtin.Proxy].Inputs || status.Pending > 0 {
		return waiting + "it is being applied"
	}
	if status.Error != "" {
		return waiting + status.Error
	}
	for _, object := range status.Objects {
		failed := object.Result == resources.ObjectFailed || object.Result == resources.ObjectConflict
		if failed || (object.Result == resources.ObjectApplied && !object.Ready) {
			return waiting + object.String() + ": " + object.Reason
		}
	}
	return ""
}
