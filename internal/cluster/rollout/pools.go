package rollout

import (
	"cmp"
	"fmt"
	"slices"
	"strconv"
	"strings"

	"github.com/skeg-project/skeg/internal/cluster/plan"
	"github.com/skeg-project/skeg/internal/model/component"
	"github.com/skeg-project/skeg/internal/model/records"
	"github.com/skeg-project/skeg/internal/model/versions"
	"github.com/skeg-project/skeg/pkg/config"
	"github.com/skeg-project/skeg/pkg/resources"
)

// turns is the order in which nodes take their steps: the control plane, then each pool, then the workers of no pool. In a
// cluster without pools, all nodes share one turn.
type turns struct {
	members map[string]records.Member
	pools   []config.Pool
	// index has the turn of each pool, counted from 1.
	index map[string]int
}

func turnsOf(state *records.ClusterState, revision *records.Revision) turns {
	t := turns{members: state.Members, pools: revision.Config.Pools, index: map[string]int{}}
	for i, pool := range t.pools {
		t.index[pool.Name] = i + 1
	}
	return t
}

func (t turns) count() int { return len(t.pools) + 2 }

func (t turns) of(node string) int {
	if len(t.pools) == 0 || !t.members[node].Worker() {
		return 0
	}
	return cmp.Or(t.index[t.members[node].Pool], len(t.pools)+1)
}

// pool returns the pool whose turn this is, or the zero Pool.
func (t turns) pool(turn int) config.Pool {
	if turn < 1 || turn > len(t.pools) {
		return config.Pool{}
	}
	return t.pools[turn-1]
}

func (t turns) poolOf(node string) config.Pool { return t.pool(t.of(node)) }

func (t turns) paused(step plan.Step) bool { return t.poolOf(step.Node).Paused && !step.OnlyKeys() }

// sorted keeps the order of the steps within each turn.
func (t turns) sorted(steps []plan.Step) []plan.Step {
	byTurn := make([][]plan.Step, t.count())
	for _, step := range steps {
		turn := t.of(step.Node)
		byTurn[turn] = append(byTurn[turn], step)
	}
	return slices.Concat(byTurn...)
}

// budgetOf returns how many nodes may be disrupted at once in a node's turn.
func (d *decider) budgetOf(node string) int {
	if d.facts.Nodes == nil && !d.head.Config.Rollout.MixZones {
		return 1 // no zone is known yet
	}
	pool := d.turns.poolOf(node)
	digits, percent := strings.CutSuffix(string(pool.MaxUnavailable), "%")
	number, err := strconv.Atoi(digits)
	switch {
	case err != nil: // the pool sets none
		return d.head.Config.Rollout.MaxUnavailableWorkers
	case !percent:
		return number
	}
	size := 0
	for _, member := range d.state.Members {
		if member.Pool == pool.Name && d.state.Joined(member) {
			size++
		}
	}
	return max(1, size*number/100)
}

// zoneOf returns the zone that a node's steps keep to. The Nodes without a zone count as one zone.
func (d *decider) zoneOf(node string) string {
	if d.head.Config.Rollout.MixZones {
		return ""
	}
	return d.facts.Conditions[node].Zone
}

// PausedPools returns the paused pools of a revision whose workers have steps to take for it.
func PausedPools(state *records.ClusterState, revision *records.Revision) []string {
	t := turnsOf(state, revision)
	if !slices.ContainsFunc(t.pools, func(p config.Pool) bool { return p.Paused }) {
		return nil
	}
	return t.pausedPools(nodeSteps(state, revision, NodeInstances(state), Target(state, revision)))
}

// pausedPools takes steps that are in the order of their turns.
func (t turns) pausedPools(steps []plan.Step) (names []string) {
	for _, step := range steps {
		if t.paused(step) {
			names = append(names, t.poolOf(step.Node).Name)
		}
	}
	return slices.Compact(names)
}

// Withheld returns those of the head's PausedPools that are to run something else than in an earlier revision, or to reboot. What was asked
// for since that revision is not in force there.
func Withheld(state *records.ClusterState, earlier *records.Revision) []string {
	return slices.DeleteFunc(PausedPools(state, state.Head), func(pool string) bool {
		before, now := earlier.ForPool(pool), state.Head.ForPool(pool)
		reboots := slices.ContainsFunc(now.Reboots, func(r records.Reboot) bool { return r.Number > earlier.Number && r.Covers(records.Member{Pool: pool}) })
		return !reboots && !slices.ContainsFunc(component.On(config.RoleWorker, true), func(name config.ComponentName) bool {
			was, is := before.Settings(name).Shape(), now.Settings(name).Shape()
			return was.Release != is.Release || was.Inputs != is.Inputs
		})
	})
}

// holdForPausedPools keeps a rollout from being complete while paused pools have steps left. It reports whether an upgrade may
// nevertheless go on to its next minor, which it may while the paused kubelets stay within the version skew policy.
func (d *decider) holdForPausedPools() (mayContinue bool) {
	pools := d.turns.pausedPools(d.paused)
	text := "done, except in the paused pool " + strings.Join(pools, ", ")
	mayContinue = !slices.ContainsFunc(d.paused, func(s plan.Step) bool {
		return len(d.head.RemainingVersions) > 0 && !s.From.Version.IsZero() && d.head.RemainingVersions[0].Minor-s.From.Version.Minor > versions.MaxKubeletSkew
	})
	if !mayContinue {
		text += fmt.Sprintf(", whose kubelets are too old for Kubernetes %s", d.head.RemainingVersions[0])
	}
	d.hold(hold{Hold: resources.Hold{Pool: pools[0]}, reason: plan.Reason{Code: resources.ReasonPoolPaused, Text: text + "; set `paused: false` to let it catch up"}})
	return mayContinue
}
