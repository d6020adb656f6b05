package rollout

import (
	"cmp"
	"slices"

	"github.com/skeg-project/skeg/internal/cluster/plan"
	"github.com/skeg-project/skeg/internal/model/records"
	"github.com/skeg-project/skeg/pkg/config"
	"github.com/skeg-project/skeg/pkg/resources"
)

const (
	// keptNodeSteps is how many steps stay on record for each node.
	keptNodeSteps = 2 * keptRollouts
	// storedBehind is how many of the nodes that are behind a rollout's record names.
	storedBehind = 20
)

// Detailed returns a rollout as the API shows it. The stored record only counts the steps of single nodes, and names only some of
// the nodes that are behind. Detailed adds the rest, from the nodes' own records.
func Detailed(state *records.ClusterState, r resources.RolloutSpec) resources.RolloutSpec {
	begun := keptSteps(state, r.Revision, func(records.NodeStep) bool { return true })
	running := map[records.Slot]bool{}
	for node, update := range state.NodeUpdates {
		// An update that is released with nothing replaced has failed, or has been given up.
		if update.Revision == r.Revision && (update.Stage != records.StageReleasing || update.Replaced) {
			begun = append(begun, stepOf(node, update, resources.StepRunning))
			running[records.Slot{Node: node, Component: update.Component}] = true
		}
	}
	slices.SortStableFunc(begun, inOrderBegun)
	var steps []resources.Step
	for _, step := range begun {
		steps = append(steps, step.Step)
	}
	if r.Revision == state.Head.Number && r.Phase != resources.PhaseComplete {
		behind := slices.Clone(r.Behind)
		for _, step := range nodeSteps(state, state.Head, NodeInstances(state), Target(state, state.Head)) {
			if !running[records.Slot{Node: step.Node, Component: step.Component}] {
				steps = append(steps, pending(state, step))
			}
			if len(r.Behind) == storedBehind && !state.Online[step.Node] {
				behind = append(behind, step.Node)
			}
		}
		slices.Sort(behind)
		r.Behind = slices.Compact(behind)
	}
	r.Steps = withNodeSteps(r.Steps, steps)
	r.Steps = withRewrites(state, r)
	markBlamedStep(r.Steps, r.Failure)
	return r
}

// withNodeSteps lists the steps of single nodes after those of a rollout's record. A leader of an earlier release puts the steps
// of single nodes into the record too, and no step is listed twice.
func withNodeSteps(stored, steps []resources.Step) []resources.Step {
	if len(steps) == 0 {
		return stored
	}
	slots := make(map[records.Slot]bool, len(steps))
	for _, step := range steps {
		slots[records.Slot{Node: step.Node, Component: step.Component}] = true
	}
	return append(slices.DeleteFunc(slices.Clone(stored), func(s resources.Step) bool {
		return slots[records.Slot{Node: s.Node, Component: s.Component}]
	}), steps...)
}

func stepOf(node string, update records.NodeUpdate, state resources.StepState) records.NodeStep {
	return records.NodeStep{Revision: update.Revision, Began: update.Began, WasReady: update.WasReady, Spared: update.Reboot.Spared, Step: resources.Step{
		Kind: cmp.Or(update.Kind, resources.StepNodeUpdate), Node: node, Component: update.Component,
		Change: cmp.Or(update.Change, plan.Step{}.Change()), State: state,
	}}
}

// keptSteps returns those of a revision's ended steps on single nodes that match, in the order in which they began.
func keptSteps(state *records.ClusterState, revision int64, match func(records.NodeStep) bool) (steps []records.NodeStep) {
	for _, kept := range state.NodeSteps {
		for _, step := range kept {
			if step.Revision == revision && match(step) {
				steps = append(steps, step)
			}
		}
	}
	slices.SortStableFunc(steps, inOrderBegun)
	return steps
}

func inOrderBegun(a, b records.NodeStep) int {
	return cmp.Or(a.Began.Compare(b.Began), cmp.Compare(a.Node, b.Node))
}

// keepStep adds an update that has ended to its node's steps, and drops the steps of rollouts that are no longer on record.
func (d *decider) keepStep(node string, update records.NodeUpdate, state resources.StepState) {
	step := stepOf(node, update, state)
	step.Ended = d.facts.Now
	steps := slices.DeleteFunc(slices.Clone(d.state.NodeSteps[node]), func(s records.NodeStep) bool {
		_, recorded := d.state.Rollouts[s.Revision]
		return !recorded && s.Revision <= d.state.Baseline.Revision
	})
	d.putNodeSteps(node, append(steps[max(0, len(steps)+1-keptNodeSteps):], step))
}

func (d *decider) putNodeSteps(node string, steps []records.NodeStep) {
	if d.outcome.NodeSteps == nil {
		d.outcome.NodeSteps = map[string][]records.NodeStep{}
	}
	d.outcome.NodeSteps[node] = steps
}

// forgetRemovedNodes deletes the steps of nodes that have been removed, whichever release removed them.
func (d *decider) forgetRemovedNodes() {
	for node := range d.state.NodeSteps {
		if _, member := d.state.Members[node]; !member {
			d.putNodeSteps(node, nil)
		}
	}
}

// countNodeSteps counts the head's steps of single nodes, by pool.
func (d *decider) countNodeSteps() (counts []resources.PoolProgress) {
	total, done := map[string]int{}, map[string]int{}
	poolOf := func(node string) string { return d.turns.poolOf(node).Name }
	for _, step := range slices.Concat(d.nodeSteps, d.paused) {
		total[poolOf(step.Node)]++
	}
	for node, update := range d.state.NodeUpdates {
		if update.Revision == d.head.Number {
			total[poolOf(node)]++
		}
	}
	for node, steps := range d.state.NodeSteps {
		for _, step := range steps {
			if step.Revision == d.head.Number && step.State == resources.StepDone {
				done[poolOf(node)]++
			}
		}
	}
	for _, pool := range slices.Concat(d.head.Config.Pools, []config.Pool{{}}) {
		if steps := total[pool.Name] + done[pool.Name]; steps > 0 {
			counts = append(counts, resources.PoolProgress{Name: pool.Name, Steps: steps, Done: done[pool.Name]})
		}
	}
	return counts
}
