package rollout

import (
	"fmt"
	"slices"

	"github.com/skeg-project/skeg/internal/cluster/plan"
	"github.com/skeg-project/skeg/internal/model/component"
	"github.com/skeg-project/skeg/internal/model/records"
	"github.com/skeg-project/skeg/pkg/config"
	"github.com/skeg-project/skeg/pkg/resources"
)

// lateCrash finds a component that passed its probation in this rollout and has begun to crash since.
func (d *decider) lateCrash() *resources.Failure {
	steps := slices.Clone(d.current.Steps)
	for _, kept := range keptSteps(d.state, d.head.Number, func(s records.NodeStep) bool { return d.crashing(s.Step) }) {
		steps = append(steps, kept.Step)
	}
	if n := slices.IndexFunc(steps, d.crashing); n >= 0 {
		return d.failureOf(steps[n].Node, steps[n].Component, "keeps exiting")
	}
	return nil
}

// crashing reports whether a step is done, and its component keeps exiting.
func (d *decider) crashing(step resources.Step) bool {
	status := d.state.Reports[step.Node].Components[step.Component]
	return step.State == resources.StepDone && status.Crashing && d.state.Online[step.Node] && !status.Probation && status.Failure == nil
}

func (d *decider) failureOf(node string, name config.ComponentName, what string) *resources.Failure {
	status := d.state.Reports[node].Components[name]
	return &resources.Failure{Node: node, Component: name, Reason: what + ": " + status.Reason, Log: status.Log}
}

// fail stops the rollout. It rolls back to the baseline if rollout.onFailure asks for that and a rollback is possible.
func (d *decider) fail(failure *resources.Failure) {
	d.failOn(failure, soakIsLast(d.state) && upgraded(failure.Component))
}

// failOn is fail, which also takes back the upgrade that soaks if upgrade is set.
func (d *decider) failOn(failure *resources.Failure, upgrade bool) {
	const retry = "fix the cause and run `skegctl rollout resume`, or change the configuration"
	d.current.Failure = failure
	what, good := Describe(failure), d.facts.Good
	stop := func(phase resources.Phase, text string) {
		d.set(phase, plan.Reason{Code: resources.ReasonFailed, Node: failure.Node, Component: failure.Component, Text: text})
	}
	switch {
	case failure.Component == component.Machine:
		stop(resources.PhaseFailed, what+", and no other node is rebooted; fix the cause and run `skegctl rollout resume`, or give the reboots up with `skegctl rollout abort`")
	case rotatesOnly(d.state) && !d.head.Rotation.Abortable():
		stop(resources.PhaseFailed, fmt.Sprintf("%s, and %v; %s", what, checkTurnBack(d.head.Rotation), retry))
	case d.head.Undoes != 0 && !upgrade:
		stop(resources.PhaseFailed, fmt.Sprintf("%s, while rolling back; %s", what, retry))
	case good.Number == d.head.Number && !upgrade:
		stop(resources.PhaseFailed, fmt.Sprintf("%s, with a configuration that other nodes run; %s", what, retry))
	case !CanReturn(d.state, good.SettledVersion()):
		stop(resources.PhaseFailed, fmt.Sprintf("%s, and API servers already write %s's formats, so there is no way back short of a restore; %s",
			what, d.state.MinorFloor, retry))
	case !CanReturnEtcd(d.state):
		stop(resources.PhaseFailed, fmt.Sprintf("%s, and %s, so there is no way back short of a restore; %s", what, etcdHasMoved(d.state), retry))
	case withdrawsKey(d.current, d.head, good):
		stop(resources.PhaseFailed, fmt.Sprintf("%s, and %s; %s", what, keyWithdrawn, retry))
	case d.head.Config.Rollout.OnFailure == config.OnFailurePause:
		stop(resources.PhasePaused, fmt.Sprintf("%s; run `skegctl rollout abort` to go back, or %s", what, retry))
	case d.rollbackDefeatsCheck(failure):
		stop(resources.PhasePaused, what+", and a rollback would drain other nodes while it does not hold; "+
			"run `skegctl rollout resume` to wait longer, or `skegctl rollout abort` to go back")
	default:
		back, where, err := goBack(d.state, good, upgrade, Author, what, d.facts.Now)
		if err != nil {
			stop(resources.PhaseFailed, fmt.Sprintf("%s, and so did the rollback (%v); %s", what, err, retry))
			return
		}
		if d.outcome.Revision = back.Revision; back.Baseline != nil {
			d.putSoak(back.Baseline.Soak)
		}
		stop(resources.PhaseRolledBack, what+"; "+where)
	}
}

// Describe names what failed, in a few words.
func Describe(failure *resources.Failure) string {
	switch {
	case failure.Check != "":
		return describeFailedCheck(failure)
	case failure.Component == component.Machine:
		return "the reboot of " + failure.Node + " failed"
	case failure.Component != "":
		return fmt.Sprintf("%s failed on %s", failure.Component, failure.Node)
	case failure.Node != "":
		return failure.Node + " could not fetch the binaries or images"
	default:
		return failure.Reason
	}
}
