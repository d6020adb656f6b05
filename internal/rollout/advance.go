package rollout

import (
	"cmp"
	"fmt"
	"slices"

	"github.com/skeg-project/skeg/internal/kube"
	"github.com/skeg-project/skeg/internal/plan"
	"github.com/skeg-project/skeg/internal/store"
	"github.com/skeg-project/skeg/pkg/config"
	"github.com/skeg-project/skeg/pkg/resources"
)

// advance moves the head's rollout on by at most one step.
func (d *decider) advance() error {
	instances := Instances(d.view, d.facts.Survey)
	steps := plan.Steps(instances, Target(d.view, d.head))
	// A finished rollout opens again only for a node that joined with other settings.
	if d.current.Phase == resources.PhaseComplete && len(steps) == 0 {
		return nil
	}
	d.current.Behind = nil
	if failure := cmp.Or(d.current.Failure, d.relapse()); failure != nil {
		d.fail(failure)
		return nil
	}
	d.list(steps)

	upgrading := slices.ContainsFunc(steps, plan.Step.ChangesRelease)
	if upgrading && !d.prepared() {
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
	switch {
	case verdict.Step != nil && anySick && d.beginsSecondHalf(*verdict.Step):
		// The first half is there to show that the new binaries work, while there is still a way back.
		d.wait(notHealthy(sick), instances)
	case verdict.Step != nil:
		d.grant(*verdict.Step)
	case slices.ContainsFunc(instances, func(i plan.Instance) bool { return i.Online && i.Busy }):
		d.set(resources.PhaseRolling, verdict.Wait)
	case verdict.Wait != "" && (verdict.Behind == nil || unsettled):
		d.wait(verdict.Wait, instances)
	default:
		return d.finish(verdict, instances)
	}
	return nil
}

func (d *decider) set(phase resources.Phase, reason string) {
	d.current.Phase, d.current.Reason = phase, reason
}

// list shows the steps that remain after those that have been taken.
func (d *decider) list(remaining []plan.Step) {
	taken := slices.DeleteFunc(d.current.Steps, func(s resources.Step) bool { return s.State == resources.StepPending })
	for _, step := range remaining {
		// A node that went down in the middle of a step is planned for again, and is listed already.
		if step.ChangesRelease() || !slices.ContainsFunc(taken, func(s resources.Step) bool {
			return s.State == resources.StepRunning && s.Node == step.Node && s.Component == step.Component
		}) {
			taken = append(taken, resources.Step{Node: step.Node, Component: step.Component, Change: step.Change(), State: resources.StepPending})
		}
	}
	d.current.Steps = taken
}

// awaitingUpgradeStep reports whether the last step of an upgrade is still on probation, or its node has gone down in it.
func (d *decider) awaitingUpgradeStep(instances []plan.Instance) bool {
	return d.changesVersion() && slices.ContainsFunc(instances, func(i plan.Instance) bool { return i.Busy })
}

func (d *decider) changesVersion() bool {
	return d.head.Config.Kubernetes.Version != d.view.Baseline.Version
}

// prepared reports whether every node has the binaries, and a new minor its snapshot.
func (d *decider) prepared() bool {
	for _, member := range d.view.SortedMembers() {
		fetch := d.view.Reports[member.Name].Fetch
		switch {
		case !d.head.Config.Rollout.PrePull || !member.Voter || !d.view.Online[member.Name]:
		case !slices.Equal(fetch.Versions, Versions(d.head)) || (fetch.Error != "" && fetch.Revision != d.head.Number):
			d.set(resources.PhasePreparing, member.Name+" is fetching binaries")
			return false
		case fetch.Error != "":
			d.fail(&resources.Failure{Node: member.Name, Reason: fetch.Error})
			return false
		}
	}
	if kube.MinorOf(d.head.Config.Kubernetes.Version) <= d.view.Floor || d.current.Snapshot != "" {
		return true
	}
	switch {
	case d.facts.SnapshotError != nil:
		d.fail(&resources.Failure{Reason: "the snapshot before the upgrade failed: " + d.facts.SnapshotError.Error()})
	case d.facts.Snapshot == "":
		d.set(resources.PhasePreparing, "taking a snapshot")
		d.outcome.NeedsSnapshot = true
	default:
		d.current.Snapshot = d.facts.Snapshot
	}
	return d.current.Snapshot != ""
}

func (d *decider) grant(step plan.Step) {
	slot := store.Slot{Node: step.Node, Component: step.Component}
	settings := d.head.Settings(step.Component)
	settings.Release = step.To.Release
	terms := d.head.Config.Rollout
	d.outcome.Grants = map[store.Slot]store.Grant{slot: {
		Serial: d.view.Grants[slot].Serial + 1, Revision: d.head.Number, Settings: settings, Timeout: terms.StepTimeout, MinReady: terms.MinReady,
	}}
	// In the same transaction, so that no rollback can slip in after the server has written in the new format.
	if d.raisesFloor(step) {
		d.outcome.Floor = step.To.Effective()
	}
	if n := slices.IndexFunc(d.current.Steps, func(s resources.Step) bool {
		return s.State == resources.StepPending && s.Node == step.Node && s.Component == step.Component
	}); n >= 0 {
		d.current.Steps[n].State = resources.StepRunning
	}
	d.set(resources.PhaseRolling, fmt.Sprintf("%s on %s is restarting", step.Component, step.Node))
}

// raisesFloor reports whether a step is the one after which there is no way back.
func (d *decider) raisesFloor(step plan.Step) bool {
	return step.Component == config.ComponentAPIServer && step.To.Effective() > d.view.Floor
}

func (d *decider) beginsSecondHalf(step plan.Step) bool {
	return d.head.Config.Rollout.Emulate && step.From.Emulate != 0 && d.raisesFloor(step)
}

// wait holds the rollout up. If what it waits for has been unhealthy ever since one of its steps, that is a failure.
func (d *decider) wait(reason string, instances []plan.Instance) {
	sick, found := unhealthy(instances)
	// The clock starts with the reason. Time spent waiting for a node must not count against one that is starting again.
	if found && reason != notHealthy(sick) {
		reason += "; " + notHealthy(sick)
	}
	if found && d.touched() && d.overdue(reason) {
		d.fail(d.failureOf(sick.Node, sick.Component, fmt.Sprintf("not healthy for %s", d.head.Config.Rollout.StepTimeout)))
		return
	}
	d.set(resources.PhaseWaiting, reason)
}

func (d *decider) touched() bool {
	return slices.ContainsFunc(d.current.Steps, func(s resources.Step) bool { return s.State == resources.StepDone })
}

// overdue reports whether the rollout has waited for one thing for longer than a step may take.
func (d *decider) overdue(reason string) bool {
	return d.current.Reason == reason && d.facts.Now.Sub(d.current.Advanced) > d.head.Config.Rollout.StepTimeout.Std()
}

func unhealthy(instances []plan.Instance) (plan.Instance, bool) {
	if n := slices.IndexFunc(instances, func(i plan.Instance) bool { return i.Online && !i.Healthy }); n >= 0 {
		return instances[n], true
	}
	return plan.Instance{}, false
}

func notHealthy(i plan.Instance) string {
	return fmt.Sprintf("%s on %s is not healthy", i.Component, i.Node)
}
