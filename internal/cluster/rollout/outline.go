package rollout

import (
	"fmt"
	"slices"
	"time"

	"github.com/skeg-project/skeg/internal/cluster/plan"
	"github.com/skeg-project/skeg/internal/model/records"
	"github.com/skeg-project/skeg/pkg/config"
	"github.com/skeg-project/skeg/pkg/resources"
)

// Outline describes the steps of a revision's Preview for a plan, with the holds between them.
func Outline(state *records.ClusterState, revision *records.Revision, steps []plan.Step, now time.Time) (outline []resources.Step) {
	held := func(format string, args ...any) {
		outline = append(outline, resources.Step{Kind: resources.StepHold, Change: fmt.Sprintf(format, args...), State: resources.StepPending})
	}
	rollsBack := (revision.Undoes != 0 || revision.Reverts != 0) && state.Baseline.Revision != revision.Number
	if wait := closedWindow(revision, now); wait.reason.Exists() && slices.ContainsFunc(steps, func(s plan.Step) bool { return !s.OnlyKeys() }) && !rollsBack {
		held("wait: %s", wait.reason.Text)
	}
	t := turnsOf(state, revision)
	up := make([]bool, t.count())
	for node := range state.Online {
		up[t.of(node)] = true
	}
	last, rewrites := 0, rewritesIn(state, revision, steps)
	var soaked config.Version
	for n, step := range steps {
		if rewrites[n] {
			outline = append(outline, pendingRewrite())
		}
		if endsSoak(revision, step) && step.To.Version != soaked {
			soaked = step.To.Version
			held("%s", outlineSoak(state, revision, soaked))
		}
		turn := t.of(step.Node)
		switch pool := t.pool(last); {
		case turn <= last || pool.Name == "" || step.OnlyKeys() || !soaks(state, revision, step.Component):
		case !up[last]:
			held("wait for a worker of pool %s to be up", pool.Name)
		case pool.Soak > 0:
			held("soak pool %s for %s", pool.Name, pool.Soak)
		}
		if soak := revision.Config.Rollout.Soak; soak > 0 && soaksBefore(state, steps, n) {
			held("soak etcd %s for %s, during which the upgrade can be undone", step.To.Etcd, soak)
		}
		outline, last = append(outline, pending(state, step)), turn
	}
	if rewrites[len(steps)] {
		outline = append(outline, pendingRewrite())
	}
	for _, pool := range PausedPools(state, revision) {
		held("leave pool %s as it is while it is paused", pool)
	}
	if StaysInSoak(state, revision) && revision.Number != state.Head.Number {
		held("%s", outlineSoak(state, revision, state.Baseline.Soak.Version))
	}
	return outlineRotation(state, revision, outline)
}
