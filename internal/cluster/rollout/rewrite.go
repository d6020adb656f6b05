package rollout

import (
	"cmp"
	"fmt"
	"reflect"
	"slices"
	"strings"
	"time"

	"github.com/skeg-project/skeg/internal/cluster/plan"
	"github.com/skeg-project/skeg/internal/model/records"
	"github.com/skeg-project/skeg/internal/model/versions"
	"github.com/skeg-project/skeg/pkg/config"
	"github.com/skeg-project/skeg/pkg/resources"
)

// A rewrite stores Kubernetes' objects again in their current version. It is the last step of an upgrade to a new minor.
//
//   - Done: by the leader, before the revision counts as rolled out, and so before any later minor. The leader stores a checkpoint
//     now and then. A new leader goes on from there, and so does a new revision.
//   - Proven: in etcd, by package migration.
//   - Undone: never. If objects are left, the revision still counts as rolled out. Its rollout fails only if an operator asked for
//     the rewrite, or the next minor may be unable to read them.

const (
	rewriteChange = "rewrite stored objects"
	// namedLeftovers is how many resources a reason names.
	namedLeftovers = 5
)

// RewriteTask returns the run that the leader should be carrying out, or nil.
func RewriteTask(state *records.ClusterState) *records.Rewrite {
	if code := state.Rollouts[state.Head.Number].ReasonCode; code == resources.ReasonRewriting || code == resources.ReasonRewriteStalled {
		return state.Rewrites.Open
	}
	return nil
}

// reachedRewrite reports whether the rollout is at its rewrite, or has left objects there. It has then waited for the nodes that are down.
func (d *decider) reachedRewrite() bool {
	return RewriteTask(d.state) != nil || d.current.ReasonCode == resources.ReasonObjectsLeft
}

// rewriteDue reports whether a revision's rollout has still to rewrite, once the API servers write the formats of a minor.
func rewriteDue(state *records.ClusterState, revision *records.Revision, minor versions.Minor) bool {
	open, last := state.Rewrites.Open, state.Rewrites.Last
	return minor > versions.MinorOf(state.Baseline.Version) ||
		revision.Rewrite > state.Baseline.Revision ||
		(open != nil && open.Revision == revision.Number) ||
		(last.Revision != revision.Number && stopsUpgrade(last, revision))
}

// stopsUpgrade reports whether a revision leads on to a minor that may be unable to read what a run has left.
func stopsUpgrade(run records.Rewrite, revision *records.Revision) bool {
	if len(revision.RemainingVersions) == 0 || run.Minor != versions.MinorOf(revision.Config.Kubernetes.Version) {
		return false
	}
	return run.Error != "" || slices.ContainsFunc(run.Left, func(l records.Leftover) bool {
		removed := versions.RemovedIn(versions.MinorOf(revision.RemainingVersions[0]), l.Kind)
		return slices.ContainsFunc(l.APIVersions, func(v string) bool { return slices.Contains(removed, v) })
	})
}

// cannotRewrite returns a control-plane node whose daemon does not know rewrites, or "". That daemon could become the leader.
func cannotRewrite(state *records.ClusterState) string {
	for _, member := range state.ControlPlane() {
		if report, reported := state.Reports[member.Name]; reported && !slices.Contains(report.Features, records.FeatureRewrite) {
			return member.Name
		}
	}
	return ""
}

func newRewrite(state *records.ClusterState, now time.Time) records.Rewrite {
	return records.Rewrite{Began: now, Revision: state.Head.Number, Minor: state.MinorFloor, Request: state.Head.Rewrite}
}

// awaitingRewrite moves the rewrite on, and reports whether the rollout has to wait for it.
func (d *decider) awaitingRewrite() bool {
	run, rewrites := newRewrite(d.state, d.facts.Now), d.state.Rewrites
	if !rewriteDue(d.state, d.head, run.Minor) {
		return false
	}
	if open := rewrites.Open; open != nil && open.Minor == run.Minor && open.Request == run.Request {
		if run = *open; d.facts.Rewrite != nil && d.facts.Rewrite.Began.Equal(run.Began) {
			run = *d.facts.Rewrite
		}
		run.Revision = d.head.Number
	}
	rewrites.Open = &run
	waiting := false
	switch old := cannotRewrite(d.state); {
	case run.Ended:
		rewrites = records.Rewrites{Last: run}
		d.current.Steps = append(d.current.Steps, endedRewrite(run))
	case old != "" && d.head.Rewrite <= d.state.Baseline.Revision:
		run.Revision = 0 // an upgrade goes on without the step, and the open run makes health say so
	case old != "":
		waiting = true
		d.set(resources.PhaseWaiting, plan.Reason{Code: resources.ReasonUnknownStep, Node: old, Text: "skegd on " + old + " is too old to " + rewriteChange + "; upgrade skegd there"})
	case run.Error != "":
		waiting = true
		d.set(resources.PhaseWaiting, plan.Reason{Code: resources.ReasonRewriteStalled, Text: "stored objects cannot be rewritten now: " + run.Error})
	default:
		waiting = true
		text := "rewriting stored objects"
		if run.Resource != "" {
			text += fmt.Sprintf(": %d so far, now at %s", run.Rewritten, run.Resource)
		}
		d.set(resources.PhaseRolling, plan.Reason{Code: resources.ReasonRewriting, Text: text})
	}
	if !reflect.DeepEqual(rewrites, d.state.Rewrites) {
		d.outcome.Rewrites = &rewrites
	}
	return waiting
}

// leftovers says what the head's rewrite has left, or returns the zero Reason.
func (d *decider) leftovers() plan.Reason {
	last := d.lastRewrite()
	if last.Revision != d.head.Number || !last.Failed() {
		return plan.Reason{}
	}
	return plan.Reason{Code: resources.ReasonObjectsLeft, Text: fmt.Sprintf("Kubernetes %s runs, but %s",
		d.head.Config.Kubernetes.Version, DescribeLeftovers(last, func(reason string) string { return reason }))}
}

func (d *decider) lastRewrite() records.Rewrite {
	return cmp.Or(d.outcome.Rewrites, &d.state.Rewrites).Last
}

// failForLeftovers fails the rollout if the objects that its rewrite has left keep it from its goal, and reports whether it has. An
// upgrade does not fail for objects that its versions can read.
func (d *decider) failForLeftovers() bool {
	reason, requested := d.leftovers(), d.head.Rewrite > d.head.RolledOut
	switch {
	case !reason.Exists():
		return false
	case stopsUpgrade(d.lastRewrite(), d.head):
		reason.Text += fmt.Sprintf("; %s may not be able to read them, so the upgrade stops here", d.head.RemainingVersions[0])
	case !requested || len(d.head.RemainingVersions) > 0:
		return false
	}
	reason.Text += "; fix the cause and run `skegctl rollout resume`"
	d.set(resources.PhaseFailed, reason)
	return true
}

// FailedForLeftovers reports whether the head's rollout has failed because its rewrite has left objects.
func FailedForLeftovers(state *records.ClusterState) bool {
	r := state.Rollouts[state.Head.Number]
	return r.Phase == resources.PhaseFailed && r.ReasonCode == resources.ReasonObjectsLeft
}

// DescribeLeftovers says what a failed run has left. Messages of the API server pass through quote.
func DescribeLeftovers(run records.Rewrite, quote func(string) string) string {
	var parts []string
	for _, l := range run.Left[:min(len(run.Left), namedLeftovers)] {
		parts = append(parts, fmt.Sprintf("%s (%s)", l, quote(l.Reason)))
	}
	if more := len(run.Left) - namedLeftovers; more > 0 {
		parts = append(parts, fmt.Sprintf("objects of %d more resources", more))
	}
	if run.Error != "" {
		parts = append(parts, fmt.Sprintf("those that the rewrite did not reach (%s)", quote(run.Error)))
	}
	return "some stored objects were not rewritten: " + strings.Join(parts, "; ")
}

// retryRewrite returns the write that makes a resumed rollout try its leftovers again, or nil.
func retryRewrite(state *records.ClusterState, now time.Time) *records.Rewrites {
	if last := state.Rewrites.Last; state.Rewrites.Open == nil && last.Revision == state.Head.Number && last.Failed() {
		return &records.Rewrites{Open: new(newRewrite(state, now)), Last: last}
	}
	return nil
}

func pendingRewrite() resources.Step {
	return resources.Step{Kind: resources.StepRewrite, Change: rewriteChange, State: resources.StepPending}
}

func endedRewrite(run records.Rewrite) resources.Step {
	step := resources.Step{Kind: resources.StepRewrite, Change: fmt.Sprintf("%s: %d rewritten", rewriteChange, run.Rewritten), State: resources.StepDone}
	if run.Failed() {
		step.State = resources.StepFailed
	}
	return step
}

// withRewrites puts a rollout's rewrites after its other steps. The stored record has only those that have ended, so that a
// leader of an earlier release never meets an unfinished one.
func withRewrites(state *records.ClusterState, r resources.RolloutSpec) []resources.Step {
	var others, rewrites []resources.Step
	for _, step := range r.Steps {
		if step.Kind == resources.StepRewrite {
			rewrites = append(rewrites, step)
		} else {
			others = append(others, step)
		}
	}
	if r.Revision == state.Head.Number && rewriteDue(state, state.Head, versions.MinorOf(state.Head.SettledVersion())) && cannotRewrite(state) == "" {
		step := pendingRewrite()
		if RewriteTask(state) != nil {
			step.State = resources.StepRunning
		}
		rewrites = append(rewrites, step)
	}
	return append(others, rewrites...)
}

// rewritesIn returns the places in a revision's Preview before which a rewrite comes: at the end of each minor.
func rewritesIn(state *records.ClusterState, revision *records.Revision, steps []plan.Step) map[int]bool {
	places := map[int]bool{}
	if cannotRewrite(state) != "" || StaysInSoak(state, revision) {
		return places
	}
	minor := versions.MinorOf(revision.Config.Kubernetes.Version)
	due := rewriteDue(state, revision, minor)
	for n, step := range steps {
		if step.Component == config.ComponentAPIServer && versions.MinorOf(step.To.Version) > minor {
			places[n], minor, due = due, versions.MinorOf(step.To.Version), true
		}
	}
	places[len(steps)] = due
	return places
}
