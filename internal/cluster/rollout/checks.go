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

// The operator's checks are a hold before each step, and a proof after it.
//
//   - Before: a step begins only if every check holds. The rollout then owes those checks.
//   - After: the rollout does not end until the checks that it owes hold again. One that stays unmet for its timeout fails the step.
//   - The leader evaluates the checks only while a decision asks for them, and for one CheckRound. So no clock has to tell whether
//     a result is newer than a step, and a new leader starts without any.

// CheckRound is a period in which no step begins or ends, and the checks stay the same. The zero value is no period.
type CheckRound struct {
	Revision int64
	Round    int
	// Relaxed means that nothing waits for the results, as for most of the soak of an upgrade.
	Relaxed bool
}

// CheckResults is the outcome of one evaluation of the head's checks.
type CheckResults struct {
	// Of is the round that Decide had asked for before the evaluation began.
	Of    CheckRound
	Unmet []resources.UnmetCheck
}

// checkReading is what one decision knows of the checks.
type checkReading struct {
	// consulted means that the decision depends on the checks, and fresh that it has results of the current round.
	consulted, fresh bool
	// repaid means that the owed checks have held after their step.
	repaid bool
	// relaxed is as in CheckRound.
	relaxed bool
}

// inheritChecks lets a new rollout take over the checks that its predecessor owes, unless it is a rollback. An upgrade across
// several minors, or one that soaks, keeps its waivers too.
func inheritChecks(state *records.ClusterState, r *resources.RolloutSpec) {
	var before resources.RolloutSpec
	for number, older := range state.Rollouts {
		if number > before.Revision {
			before = older
		}
	}
	if state.Head.Undoes == 0 && state.Head.Reverts == 0 && before.Phase != resources.PhaseRolledBack {
		r.Checks = resources.CheckProgress{Owed: before.Checks.Owed, Node: before.Checks.Node, Component: before.Checks.Component}
	}
	for _, waived := range before.Waived {
		if waived.Check != "" && (Soaking(state) || (before.Continues && before.Revision == r.Revision-1)) {
			r.Waived = append(r.Waived, waived)
		}
	}
}

// checksInForce names the head's checks that have not been waived.
func (d *decider) checksInForce() (names []string) {
	for _, check := range d.head.Config.Rollout.Checks.Items() {
		if !slices.Contains(d.current.Waived, resources.Hold{Check: check.Name}) {
			names = append(names, check.Name)
		}
	}
	return names
}

func (d *decider) owedChecks() []string {
	return slices.DeleteFunc(d.checksInForce(), func(name string) bool { return !slices.Contains(d.current.Checks.Owed, name) })
}

// nextCheckRound makes the results so far stale, because a step has begun or ended.
func (d *decider) nextCheckRound() {
	if len(d.head.Config.Rollout.Checks.Items()) > 0 {
		d.current.Checks.Round++
		d.current.Checks.Unmet = nil
	}
}

// consultChecks asks the leader for results, and takes in those of the current round. Until there are any, the unmet checks on
// record stand. Steps that begin in one decision share its results.
func (d *decider) consultChecks() {
	if d.checks.consulted {
		return
	}
	d.checks.consulted = true
	// The end of a restart begins no round, so nothing may be read during one.
	if restarting(Instances(d.state, Survey{})) {
		return
	}
	d.outcome.Checks = CheckRound{d.head.Number, d.current.Checks.Round, d.checks.relaxed}
	if d.checks.fresh = d.facts.Checks.Of == d.outcome.Checks; !d.checks.fresh {
		return
	}
	var unmet []resources.UnmetCheck
	for _, check := range d.facts.Checks.Unmet {
		check.Since = d.facts.Now
		if before := d.unmetAmong([]string{check.Name}); len(before) > 0 {
			check.Since = before[0].Since
		}
		unmet = append(unmet, check)
	}
	d.current.Checks.Unmet = unmet
}

// restarting leaves out claims, such as a defragmentation's, which are no steps of a rollout.
func restarting(instances []plan.Instance) bool {
	return slices.ContainsFunc(instances, func(i plan.Instance) bool { return i.Online && i.Busy && !i.Claimed })
}

func (d *decider) unmetAmong(names []string) []resources.UnmetCheck {
	return slices.DeleteFunc(slices.Clone(d.current.Checks.Unmet), func(c resources.UnmetCheck) bool { return !slices.Contains(names, c.Name) })
}

// awaitChecks returns the zero hold if the named checks hold now.
func (d *decider) awaitChecks(names []string) hold {
	if len(names) == 0 {
		return hold{}
	}
	d.consultChecks()
	switch unmet := d.unmetAmong(names); {
	case len(unmet) > 0:
		return d.holdFor(unmet)
	case !d.checks.fresh:
		return hold{reason: plan.Reason{Code: resources.ReasonChecking, Text: "evaluating the checks"}, blocked: true}
	default:
		return hold{}
	}
}

func (d *decider) holdFor(unmet []resources.UnmetCheck) hold {
	first := unmet[0]
	text := first.String()
	for _, other := range unmet[1:] {
		text += "; " + other.String()
	}
	if owed := d.unmetAmong(d.owedChecks()); len(owed) > 0 {
		soonest := slices.MinFunc(owed, func(a, b resources.UnmetCheck) int { return d.deadline(a).Compare(d.deadline(b)) })
		text += "; the rollout fails if that lasts until " + d.deadline(soonest).UTC().Format(time.RFC3339)
	}
	return hold{Hold: resources.Hold{Check: first.Name}, reason: plan.Reason{Code: first.ReasonCode, Text: text + orProceed}}
}

// ownTimeout returns 0 if the head gives the check no timeout.
func (d *decider) ownTimeout(name string) config.Duration {
	for _, check := range d.head.Config.Rollout.Checks.Items() {
		if check.Name == name {
			return check.Timeout
		}
	}
	return 0
}

func (d *decider) timeoutOf(name string) config.Duration {
	return cmp.Or(d.ownTimeout(name), d.head.Config.Rollout.StepTimeout)
}

func (d *decider) deadline(check resources.UnmetCheck) time.Time {
	return check.Since.Add(d.timeoutOf(check.Name).Std())
}

// watchChecks is awaitChecks for checks that are expected to hold. Its hold has a failure once one of them has been unmet for its
// whole timeout. A soak calls it in each decision, with checksInForce.
func (d *decider) watchChecks(names []string) hold {
	wait := d.awaitChecks(names)
	for _, check := range d.unmetAmong(names) {
		if d.checks.fresh && d.facts.Now.After(d.deadline(check)) {
			return hold{failure: &resources.Failure{
				Check: check.Name, Reason: fmt.Sprintf("check %s has not held for %s: %s", check.Name, d.timeoutOf(check.Name), check.Reason),
			}}
		}
	}
	return wait
}

// checksBefore names the checks that must hold before a step. Besides the steps that no window holds, it exempts those that may
// bring an API server back, since without one no check can hold.
func (d *decider) checksBefore(step plan.Step) []string {
	names := d.checksInForce()
	if len(names) == 0 || d.urgent(step) || (!d.state.Members[step.Node].Worker() && !d.serving()) {
		return nil
	}
	return names
}

func (d *decider) serving() bool {
	return slices.ContainsFunc(Instances(d.state, Survey{}), func(i plan.Instance) bool {
		return i.Component == config.ComponentAPIServer && i.Online && i.Healthy
	})
}

// awaitingChecks makes the rollout hold unless the named checks hold now, and reports whether it has to.
func (d *decider) awaitingChecks(names []string) bool {
	wait := d.awaitChecks(names)
	if wait.reason.Exists() {
		d.hold(wait)
	}
	return wait.reason.Exists()
}

// oweChecks records that a step begins.
func (d *decider) oweChecks(step plan.Step) {
	if names := d.checksBefore(step); len(names) > 0 {
		d.current.Checks.Owed, d.checks.repaid = names, false
		d.current.Checks.Node, d.current.Checks.Component = step.Node, step.Component
	}
	d.nextCheckRound()
}

// failedCheck judges the owed checks once no step is in progress, and returns the failure of the step that has broken one.
func (d *decider) failedCheck(instances []plan.Instance) *resources.Failure {
	if len(d.current.Checks.Owed) == 0 || len(d.state.NodeUpdates) > 0 || restarting(instances) {
		return nil
	}
	wait := d.watchChecks(d.owedChecks())
	if d.checks.repaid = wait == (hold{}); wait.failure != nil {
		wait.failure.Node, wait.failure.Component = d.current.Checks.Node, d.current.Checks.Component
	}
	return wait.failure
}

// rollbackDefeatsCheck reports whether a rollback would drain further nodes while a check's objects may still be recovering. Only the
// check's own timeout says that they no longer are: rollout.stepTimeout is shorter than the rebuild of a large volume.
func (d *decider) rollbackDefeatsCheck(failure *resources.Failure) bool {
	if failure.Check == "" || d.ownTimeout(failure.Check) != 0 {
		return false
	}
	return slices.ContainsFunc(plan.NodeSteps(NodeInstances(d.state), Target(d.state, d.facts.Good)), func(step plan.Step) bool {
		return step.Component == config.ComponentKubelet && step.Node != failure.Node && d.state.Online[step.Node] && !d.turns.paused(step)
	})
}

// markBlamedStep shows the step after which a check has failed as failed. Its record stays Done, because the step did change its node.
func markBlamedStep(steps []resources.Step, failure *resources.Failure) {
	if failure == nil || failure.Check == "" || failure.Node == "" {
		return
	}
	for n, step := range slices.Backward(steps) {
		if step.Node == failure.Node && step.Component == failure.Component && step.State == resources.StepDone {
			steps[n].State = resources.StepFailed
			return
		}
	}
}

// closeChecks ends a decision's work on the checks.
func (d *decider) closeChecks() {
	progress := &d.current.Checks
	if !d.checks.consulted || d.current.Failure != nil {
		progress.Unmet = nil // so a rollout that is resumed gives each check its whole timeout again
	}
	// A soak is there to find what a step breaks late, so the checks stay owed until it ends.
	if d.checks.repaid && d.current.ReasonCode != resources.ReasonSoaking && d.current.ReasonCode != resources.ReasonEtcdSoaking {
		progress.Owed, progress.Node, progress.Component = nil, "", ""
	}
	// A check that is about to fail the rollout matters more than a soak or a window.
	if unmet := d.unmetAmong(d.owedChecks()); len(unmet) > 0 && d.current.Hold != nil && d.current.Hold.Check == "" {
		d.hold(d.holdFor(unmet))
	}
}

// AwaitedChecks returns the checks that are unmet and not waived, as holds. `skegctl rollout proceed` waives them.
func AwaitedChecks(r resources.RolloutSpec) (waivers []resources.Hold) {
	for _, check := range r.Checks.Unmet {
		if waiver := (resources.Hold{Check: check.Name}); !slices.Contains(r.Waived, waiver) {
			waivers = append(waivers, waiver)
		}
	}
	return waivers
}

func describeFailedCheck(failure *resources.Failure) string {
	text := "check " + failure.Check + " failed"
	switch failure.Component {
	case "":
		return text
	case component.Machine:
		return text + " after the reboot of " + failure.Node
	default:
		return fmt.Sprintf("%s after the restart of %s on %s", text, failure.Component, failure.Node)
	}
}
