package dashboard

import (
	"cmp"
	"slices"
	"strings"

	"k8s.io/apimachinery/pkg/util/duration"

	"github.com/skeg-project/skeg/internal/cluster/rollout"
	"github.com/skeg-project/skeg/pkg/resources"
)

const barWidth = 16

var (
	phaseMarks = map[resources.Phase]mark{
		resources.PhasePreparing: markBusy, resources.PhaseRolling: markBusy,
		resources.PhaseWaiting: markWarning, resources.PhasePaused: markWarning,
		resources.PhaseComplete: markGood, resources.PhaseSuperseded: markWaiting,
		resources.PhaseRolledBack: markBad, resources.PhaseFailed: markBad,
	}
	stepMarks = map[resources.StepState]mark{
		resources.StepPending: markWaiting, resources.StepRunning: markBusy, resources.StepDone: markGood, resources.StepFailed: markBad,
	}
)

// rolloutPane shows the newest rollout, with as many of its steps as fit around the first that is not done.
func (v *view) rolloutPane(width, height int) []line {
	history := v.history()
	if len(history) == 0 {
		return []line{rule(list(strong.say("Rollout"), v.caveat(v.rollouts.freshness)), width)}
	}
	r := history[0]
	rows := []line{
		rule(list(join(strong.say("Rollout"), plain.sayf(" of revision %d", r.Revision)), v.caveat(v.rollouts.freshness)), width),
		join(gap(2), v.progress(r)),
	}
	if r.Failure != nil {
		rows = append(rows, join(gap(2), markBad.say(describe(r.Failure))))
	}
	if r.Reason != "" {
		rows = append(rows, plain.say("  "+r.Reason))
	}
	if r.Soak != nil && r.ReasonCode != resources.ReasonUpgradeSoaking {
		rows = append(rows, plain.say("  "+rollout.DescribeSoak(r.Soak)))
	}
	// A rollback is a new rollout, which would immediately hide the failure that caused it.
	if len(history) > 1 && history[1].Phase == resources.PhaseRolledBack {
		cause := history[1].Reason
		if failure := history[1].Failure; failure != nil {
			cause = describe(failure)
		}
		rows = append(rows, join(gap(2), markWarning.sayf("undoes revision %d: %s", history[1].Revision, cause)))
	}
	if r.Phase != resources.PhaseComplete {
		rows = append(rows, stepRows(r.Steps, height-len(rows))...)
	}
	return rows[:min(len(rows), height)]
}

func (v *view) progress(r resources.RolloutSpec) line {
	phase := cmp.Or(phaseMarks[r.Phase], markUnknown).say(string(r.Phase))
	took := plain.say(v.since(r.Started))
	if rollout.Ended(r.Phase) {
		took = plain.sayf("took %s, %s ago", duration.HumanDuration(r.Advanced.Sub(r.Started)), v.since(r.Advanced))
	}
	if len(r.Steps) == 0 {
		return list(phase, took)
	}
	done := 0
	for _, step := range r.Steps {
		if step.State == resources.StepDone {
			done++
		}
	}
	steps := plain.sayf("%d/%d steps", done, len(r.Steps))
	if filled := barWidth * done / len(r.Steps); !rollout.Ended(r.Phase) {
		steps = join(good.say(strings.Repeat("█", filled)), faint.say(strings.Repeat("░", barWidth-filled)), gap(1), steps)
	}
	return list(phase, steps, took)
}

func describe(failure *resources.Failure) string {
	if failure.Node == "" {
		return failure.Reason
	}
	return rollout.Describe(failure) + ": " + failure.Reason
}

func stepRows(steps []resources.Step, height int) (rows []line) {
	next := slices.IndexFunc(steps, func(step resources.Step) bool { return step.State == resources.StepRunning })
	if next < 0 {
		next = slices.IndexFunc(steps, func(step resources.Step) bool { return step.State != resources.StepDone })
	}
	if next < 0 {
		next = len(steps)
	}
	from, to := window(len(steps), height, next)
	nodeWidth, componentWidth := 0, 0
	for _, step := range steps {
		nodeWidth, componentWidth = max(nodeWidth, len(step.Node)), max(componentWidth, len(step.Component))
	}
	for _, step := range steps[from:to] {
		sign := cmp.Or(stepMarks[step.State], markUnknown)
		rows = append(rows, join(gap(2), sign.sayf("%-*s  %-*s  %s", nodeWidth, step.Node, componentWidth, step.Component, step.Change)))
	}
	return rows
}
