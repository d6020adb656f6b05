package rollout

import (
	"cmp"
	"fmt"
	"slices"

	"github.com/skeg-project/skeg/internal/cluster/plan"
	"github.com/skeg-project/skeg/internal/model/component"
	"github.com/skeg-project/skeg/internal/model/records"
	"github.com/skeg-project/skeg/pkg/config"
	"github.com/skeg-project/skeg/pkg/resources"
)

// A restart replaces one control-plane instance.
//
//   - Done: once package plan's gate allows it, the leader writes a grant, and the node starts the granted settings.
//   - Proven: by the node, during the new instance's probation. The leader only chooses the prover.
//   - Undone: a node whose probation fails returns to its last good settings. A rollback restarts the instances that passed.

// take grants a step. If the step needs a proof, take waits while an old instance runs on a node whose daemon is down. Nobody
// can stop that instance, and its work could be mistaken for the proof.
func (d *decider) take(step plan.Step, instances []plan.Instance) {
	prover := d.prover(step, instances)
	for _, peer := range instances {
		if prover != "" && peer.Component == step.Component && peer.Shape != step.To && d.facts.Survey.Unattended[records.Slot{Node: peer.Node, Component: peer.Component}] {
			d.set(resources.PhaseWaiting, plan.NodeDown(peer.Node,
				fmt.Sprintf("skegd on %s is down while its old %s runs, so the new settings cannot be proven", peer.Node, peer.Component)))
			return
		}
	}
	d.grant(step, prover)
}

// needsProof is false in a rollback, because its settings have been proven before.
func (d *decider) needsProof(name config.ComponentName) bool {
	return !d.head.Config.Rollout.SkipProofs && d.head.Undoes == 0 && component.Provable(name)
}

// prover chooses which instance must prove that a step's settings work, or returns "" if no proof is needed. A leader-elected
// component is proven only in its last step, because until then an old instance may hold the Lease.
func (d *decider) prover(step plan.Step, instances []plan.Instance) records.Prover {
	if !d.needsProof(step.Component) {
		return ""
	}
	prover := records.ProverSelf
	for _, peer := range instances {
		switch {
		case !component.Elected(step.Component), peer.Component != step.Component, peer.Node == step.Node, !peer.Online:
		case peer.Shape != step.To:
			return ""
		case peer.Healthy:
			prover = records.ProverPeer
		}
	}
	return prover
}

func (d *decider) grant(step plan.Step, prover records.Prover) {
	settings := d.head.Settings(step.Component)
	settings.Release = step.To.Release
	d.allow(step.Node, settings, prover)
	d.oweChecks(step)
	// The floor rises in the same transaction as the grant. Otherwise a rollback could begin after the API server had written in
	// the new storage format.
	if d.raisesFloor(step) {
		d.outcome.MinorFloor = step.To.Effective()
	}
	d.recordEtcdMove(step)
	d.mark(step.Node, step.Component, resources.StepPending, resources.StepRunning)
	d.set(resources.PhaseRolling, plan.Restarting(step.Node, step.Component))
}

// applyReports marks a rollout's running steps as done or failed, according to the nodes' reports.
func (d *decider) applyReports(r resources.RolloutSpec) resources.RolloutSpec {
	var steps []resources.Step
	for _, step := range r.Steps {
		if step.State == resources.StepRunning && known(step.Kind) && !d.updating(r.Revision, step.Node, step.Component) {
			grant, granted := d.state.Grants[records.Slot{Node: step.Node, Component: step.Component}]
			status := d.state.Reports[step.Node].Components[step.Component]
			switch {
			case !granted || grant.Revision != r.Revision:
				continue // the node was removed, or a later rollout has taken the step over
			case status.Grant != grant.Serial || status.Probation || d.unmirrored(step):
			case status.Failure != nil:
				// Keep an earlier failure, which may have caused this one.
				step.State, r.Failure = resources.StepFailed, cmp.Or(r.Failure, status.Failure)
			default:
				step.State = resources.StepDone
			}
		}
		steps = append(steps, step)
	}
	r.Steps = steps
	return r
}

// mark moves the first listed step of a component from one state to another.
func (d *decider) mark(node string, component config.ComponentName, from, to resources.StepState) {
	if n := slices.IndexFunc(d.current.Steps, func(s resources.Step) bool { return s.State == from && s.Node == node && s.Component == component }); n >= 0 {
		d.current.Steps[n].State = to
	}
}

// raisesFloor reports whether a step lets an API server run as a new minor, after which the upgrade cannot be rolled back.
func (d *decider) raisesFloor(step plan.Step) bool {
	return step.Component == config.ComponentAPIServer && step.To.Effective() > d.state.MinorFloor
}

func (d *decider) beginsSecondHalf(step plan.Step) bool {
	return d.head.Config.Rollout.Emulate && step.From.Emulate != 0 && d.raisesFloor(step)
}
