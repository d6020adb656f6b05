package rollout

import (
	"cmp"
	"fmt"
	"slices"
	"time"

	"github.com/skeg-project/skeg/internal/cluster/plan"
	"github.com/skeg-project/skeg/internal/model/component"
	"github.com/skeg-project/skeg/internal/model/records"
	"github.com/skeg-project/skeg/pkg/config"
	"github.com/skeg-project/skeg/pkg/resources"
)

// A hold makes a rollout wait: for a pool to soak, for a maintenance window, or for the checks (see checks.go).
//
//   - Done: the leader writes once that the rollout holds, and sleeps. The end of a soak follows from when the pool's last step
//     ended, so it survives a new leader and a new revision. `skegctl rollout proceed` waives a hold.
//   - Proven: throughout a soak, no kubelet that has moved crashes, and every Node that was Ready stays Ready.
//   - Undone: there is nothing to undo, and a rollback has no holds.

const (
	orProceed = "; `skegctl rollout proceed` goes on now"
	// readyGrace is how long after a step its Node may still look unready, because the leader's watch of the Nodes lags.
	readyGrace = 15 * time.Second
)

// hold is why no step may begin now. The zero value lets steps begin.
type hold struct {
	resources.Hold
	reason plan.Reason
	// blocked marks a wait that the configuration does not ask for, and that `skegctl rollout proceed` does not end.
	blocked bool
	// failure is set instead of the other fields if a pool has failed its soak.
	failure *resources.Failure
}

func (d *decider) hold(h hold) {
	if h.reason.Code == resources.ReasonChecking {
		d.set(resources.PhaseRolling, h.reason)
	} else if d.set(resources.PhaseWaiting, h.reason); !h.blocked {
		d.current.Hold = &h.Hold
	}
}

// Holds reports whether a rollout waits only because the configuration asks it to, which is no fault.
func Holds(r resources.RolloutSpec) bool {
	return r.Hold != nil && r.ReasonCode != resources.ReasonPoolDown && r.Hold.Check == ""
}

func (d *decider) waived(pool string) bool {
	return slices.Contains(d.current.Waived, resources.Hold{Pool: pool})
}

// Proceed returns the writes that end the hold of the head's rollout.
func Proceed(state *records.ClusterState, now time.Time) (records.Decision, error) {
	r := Of(state, now)
	switch {
	case Soaking(state) && (r.Hold == nil || r.ReasonCode == resources.ReasonUpgradeSoaking):
		return waiveSoak(state, r, now)
	case r.ReasonCode == resources.ReasonPoolPaused:
		return records.Decision{}, fmt.Errorf("the rollout of revision %d is %s", r.Revision, r.Reason)
	case r.Hold == nil:
		return records.Decision{}, fmt.Errorf("the rollout of revision %d is %s, and waits for no soak and no window, and no check holds it", r.Revision, r.Phase)
	}
	waivers := []resources.Hold{{Pool: r.Hold.Pool, Etcd: r.Hold.Etcd, Keys: r.Hold.Keys}}
	if r.Hold.Check != "" {
		waivers = AwaitedChecks(r)
	}
	r.Waived, r.Advanced = slices.Concat(r.Waived, waivers), now
	setPhase(&r, resources.PhaseRolling, plan.Reason{})
	return records.Decision{Rollouts: []resources.RolloutSpec{r}}, nil
}

// trial is what the nodes of one turn have tried since the last revision that was rolled out.
type trial struct {
	// moved are the steps that have changed their node, of the nodes that have no step left.
	moved []records.NodeStep
	// reached is the newest revision for which a step has begun.
	reached int64
	// pending means that steps are left, and up that one of the nodes is online.
	pending, up bool
}

func (d *decider) trials() []trial {
	trials, left := make([]trial, d.turns.count()), map[string]bool{}
	for _, step := range d.nodeSteps {
		left[step.Node], trials[d.turns.of(step.Node)].pending = true, true
	}
	for node := range d.state.Members {
		t := &trials[d.turns.of(node)]
		t.up = t.up || d.state.Online[node]
		if update := d.state.NodeUpdates[node]; soaks(d.state, d.head, update.Component) {
			t.reached = max(t.reached, update.Revision)
		}
		for _, step := range d.state.NodeSteps[node] {
			if step.Revision <= d.state.Baseline.Revision || step.Spared || (step.State != resources.StepDone && !d.leftInPlace(step)) {
				continue
			}
			if step.State == resources.StepDone && soaks(d.state, d.head, step.Component) {
				t.reached = max(t.reached, step.Revision)
			}
			if !left[node] {
				t.moved = append(t.moved, step)
			}
		}
	}
	return trials
}

// leftInPlace reports whether a step that failed has changed a Ready node all the same. No step is left to try that change again.
func (d *decider) leftInPlace(step records.NodeStep) bool {
	if step.Component == component.Machine {
		return step.WasReady && step.Revision == d.head.Number
	}
	return step.WasReady && d.state.Reports[step.Node].Components[step.Component].Failure == nil
}

// awaitEarlierPools returns the hold that keeps a step's turn from beginning. A rollback has none, and neither has a node that catches up
// with a revision that has been rolled out.
func (d *decider) awaitEarlierPools(step plan.Step) hold {
	turn := d.turns.of(step.Node)
	if turn <= 1 || step.OnlyKeys() || !soaks(d.state, d.head, step.Component) {
		return hold{}
	}
	trials := d.trials()
	for earlier := 1; earlier < turn; earlier++ {
		t, pool, tried := trials[earlier], d.turns.pool(earlier), d.head.Number
		if len(t.moved) > 0 {
			tried = slices.MaxFunc(t.moved, func(a, b records.NodeStep) int { return cmp.Compare(a.Revision, b.Revision) }).Revision
		}
		// Once the change has gone on to a later pool, a worker that comes back to this one does not start the soak again.
		passed := slices.ContainsFunc(trials[earlier+1:], func(later trial) bool { return later.reached >= tried })
		if passed || d.waived(pool.Name) || (len(t.moved) == 0 && !t.pending) {
			continue
		}
		if wait := d.soak(pool, t); wait != (hold{}) {
			return wait
		}
	}
	return hold{}
}

// soaks reports whether a revision's steps for a component wait for earlier pools.
func soaks(state *records.ClusterState, revision *records.Revision, name config.ComponentName) bool {
	return revision.Undoes == 0 && (revision.Reverts == 0 || name == component.Machine) && state.Baseline.Revision != revision.Number
}

// soak judges a pool whose workers have moved or are down. It returns the zero hold once the pool has passed.
func (d *decider) soak(pool config.Pool, t trial) hold {
	slices.SortFunc(t.moved, inOrderBegun)
	var until time.Time
	for _, step := range t.moved {
		soaked := pool.Soak.Std()
		switch condition, exists := d.facts.Conditions[step.Node]; {
		case d.crashing(step.Step):
			return hold{failure: d.failureOf(step.Node, step.Component, "keeps exiting")}
		case !step.WasReady || !exists || condition.Ready: // an autoscaler may delete a Node at any time
		case d.facts.Now.Sub(step.Ended) < readyGrace:
			soaked = max(soaked, readyGrace)
		default:
			return hold{failure: &resources.Failure{Node: step.Node, Component: step.Component, Reason: "the Node is no longer Ready"}}
		}
		if end := step.Ended.Add(soaked); end.After(until) {
			until = end
		}
	}
	wait := hold{Hold: resources.Hold{Pool: pool.Name}, reason: plan.Reason{Code: resources.ReasonSoaking}}
	switch {
	case !t.up:
		wait.reason = plan.Reason{Code: resources.ReasonPoolDown, Text: "no worker of pool " + pool.Name + " is up to try the change for the later pools; start one" + orProceed}
	case d.facts.Now.Before(until):
		wait.Until, wait.reason.Text = until, fmt.Sprintf("pool %s soaks until %s%s", pool.Name, until.UTC().Format(time.RFC3339), orProceed)
	case d.facts.Nodes == nil:
		wait.reason.Text = "waiting for Kubernetes to tell whether the Nodes of pool " + pool.Name + " are Ready" + orProceed
	default:
		return hold{}
	}
	return wait
}
