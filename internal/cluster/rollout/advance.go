package rollout

import (
	"cmp"
	"slices"

	"github.com/skeg-project/skeg/internal/cluster/plan"
	"github.com/skeg-project/skeg/internal/model/records"
	"github.com/skeg-project/skeg/internal/model/staticpod"
	"github.com/skeg-project/skeg/pkg/config"
	"github.com/skeg-project/skeg/pkg/resources"
)

// advance moves the head's rollout on by at most one step.
func (d *decider) advance() error {
	instances := Instances(d.state, d.facts.Survey)
	target := Target(d.state, d.head)
	steps := plan.Steps(instances, target)
	d.findNodeSteps(target)
	if d.watchSoak(instances, len(steps)+len(d.nodeSteps)) {
		return nil
	}
	// A rollout that has done all that it may is reopened only for a node that joins, changes pools, or is no longer paused.
	settled := d.current.Phase == resources.PhaseComplete || d.current.ReasonCode == resources.ReasonPoolPaused || d.current.ReasonCode == resources.ReasonObjectsLeft || d.onlySoaks()
	if settled && len(steps)+len(d.nodeSteps) == 0 {
		if d.current.Phase == resources.PhaseComplete && len(d.paused) == 0 {
			return nil
		}
		d.current.Pools = d.countNodeSteps()
		return d.conclude(plan.Verdict{})
	}
	d.current.Behind, d.current.Pools = nil, d.countNodeSteps()
	if failure := cmp.Or(d.current.Failure, d.lateCrash(), d.failedCheck(instances)); failure != nil {
		d.fail(failure)
		return nil
	}
	if d.list(steps); d.awaitingControlPlaneReboot() || d.awaitingKeys(steps) {
		return nil
	}

	upgrading := slices.ContainsFunc(steps, plan.Step.ChangesRelease)
	if !d.fetched(steps) || (upgrading && !d.snapshotted(steps)) {
		return nil
	}
	unsettled := d.awaitingUpgradeStep(instances)
	if !upgrading && !unsettled {
		if err := d.renderBuiltins(); err != nil {
			return err
		}
	}

	verdict := plan.Next(steps, instances)
	sick, anySick := unhealthy(instances)
	busy := plan.InProgress(instances).Exists()
	switch {
	case !busy && d.awaitingMirror(verdict.Step):
	case verdict.Step != nil && anySick && d.beginsSecondHalf(*verdict.Step):
		// The first half of an upgrade must show that the new binaries work while a rollback is still possible.
		d.wait(plan.NotHealthy(sick), instances)
	case verdict.Step != nil && d.lacksKubelet(*verdict.Step):
		d.awaitKubelet(*verdict.Step)
	case verdict.Step != nil && d.awaitingEtcd(*verdict.Step, instances):
	case verdict.Step != nil && d.awaitingWindow(*verdict.Step):
	case verdict.Step != nil && d.awaitingChecks(d.checksBefore(*verdict.Step)):
	case verdict.Step != nil:
		d.take(*verdict.Step, instances)
	case busy:
		d.set(resources.PhaseRolling, verdict.Wait)
	case verdict.Wait.Exists() && (verdict.Behind == nil || unsettled):
		d.wait(verdict.Wait, instances)
	default:
		return d.finish(verdict, instances)
	}
	return nil
}

func (d *decider) set(phase resources.Phase, reason plan.Reason) { setPhase(&d.current, phase, reason) }

func setPhase(r *resources.RolloutSpec, phase resources.Phase, reason plan.Reason) {
	r.Phase, r.Reason, r.ReasonCode, r.ReasonNode, r.ReasonComponent = phase, reason.Text, reason.Code, reason.Node, reason.Component
	r.Hold = nil
}

// list replaces the rollout's pending steps with the remaining restarts. Steps that have been taken stay listed.
func (d *decider) list(remaining []plan.Step) {
	taken := slices.DeleteFunc(d.current.Steps, func(s resources.Step) bool { return s.State == resources.StepPending })
	running := map[records.Slot]bool{}
	for _, step := range taken {
		if step.State == resources.StepRunning {
			running[records.Slot{Node: step.Node, Component: step.Component}] = true
		}
	}
	for _, step := range remaining {
		// If a node went down in the middle of a step, the planner returns that step again. Do not list it twice.
		if step.ChangesRelease() || !running[records.Slot{Node: step.Node, Component: step.Component}] {
			taken = append(taken, pending(d.state, step))
		}
	}
	d.current.Steps = taken
}

// awaitingUpgradeStep reports whether an upgrade has a step that is still on probation, or whose node went down during it.
func (d *decider) awaitingUpgradeStep(instances []plan.Instance) bool {
	return d.changesVersion() && slices.ContainsFunc(instances, func(i plan.Instance) bool { return i.Busy })
}

func (d *decider) changesVersion() bool {
	if Soaking(d.state) {
		return d.head.Config.Kubernetes.Version != d.state.Baseline.Soak.Version
	}
	return d.head.Config.Kubernetes.Version != d.state.Baseline.Version
}

// settingsOf returns what the head asks of a component on a node.
func (d *decider) settingsOf(node string, name config.ComponentName) staticpod.Settings {
	return d.head.ForPool(d.state.Members[node].Pool).Settings(name)
}

// allow writes the grant that lets a node restart a component with these settings.
func (d *decider) allow(node string, settings staticpod.Settings, prover records.Prover) {
	slot, terms := records.Slot{Node: node, Component: settings.Component}, d.head.Config.Rollout
	// A restore deletes the grants, but a worker still remembers the serial of its last grant.
	serial := max(d.state.Grants[slot].Serial, d.state.Reports[node].Components[settings.Component].Grant)
	d.putGrant(slot, records.Grant{
		Serial: serial + 1, Revision: d.head.Number, Settings: settings, Timeout: terms.StepTimeout, MinReady: terms.MinReady, Prover: prover,
	})
}

func (d *decider) putGrant(slot records.Slot, grant records.Grant) {
	if d.outcome.Grants == nil {
		d.outcome.Grants = map[records.Slot]records.Grant{}
	}
	d.outcome.Grants[slot] = grant
}
