package rollout

import (
	"fmt"
	"maps"
	"slices"

	"github.com/skeg-project/skeg/internal/cluster/plan"
	"github.com/skeg-project/skeg/internal/model/component"
	"github.com/skeg-project/skeg/internal/model/records"
	"github.com/skeg-project/skeg/pkg/config"
	"github.com/skeg-project/skeg/pkg/resources"
)

// kinds are the kinds of step that this skegd knows. Each has a file that says how it is done, proven and undone.
var kinds = []resources.StepKind{resources.StepRestart, resources.StepNodeUpdate, resources.StepReboot, resources.StepRewrite, resources.StepHold}

func known(kind resources.StepKind) bool { return slices.Contains(kinds, kind) }

// kindOf returns the kind of the step that changes a component on a node.
func kindOf(state *records.ClusterState, node string, name config.ComponentName) resources.StepKind {
	switch {
	case name == component.Machine:
		return resources.StepReboot
	case name == config.ComponentKubelet, state.Members[node].Worker():
		return resources.StepNodeUpdate
	default:
		return resources.StepRestart
	}
}

// pending describes a step that has not begun.
func pending(state *records.ClusterState, step plan.Step) resources.Step {
	return resources.Step{Kind: kindOf(state, step.Node, step.Component), Node: step.Node, Component: step.Component, Change: step.Change(), State: resources.StepPending}
}

// refuseUnknownKind makes the rollout wait if a newer leader has left a step unfinished whose kind this skegd does not know, and
// reports whether it has to. This leader can neither finish that step nor tell what is safe beside it.
func (d *decider) refuseUnknownKind() bool {
	steps := slices.Clone(d.current.Steps)
	for _, node := range slices.Sorted(maps.Keys(d.state.NodeUpdates)) {
		steps = append(steps, resources.Step{Kind: d.state.NodeUpdates[node].Kind, Node: node})
	}
	n := slices.IndexFunc(steps, func(s resources.Step) bool { return !known(s.Kind) && s.State != resources.StepDone })
	if n >= 0 {
		d.set(resources.PhaseWaiting, plan.Reason{Code: resources.ReasonUnknownStep, Node: steps[n].Node, Text: fmt.Sprintf(
			"skegd on %s leads, and does not know steps of the kind %q; upgrade skegd there", d.state.Holders[records.LockLeader], steps[n].Kind)})
	}
	return n >= 0
}
