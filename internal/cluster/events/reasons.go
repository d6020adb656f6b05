package events

import (
	"fmt"
	"slices"

	corev1 "k8s.io/api/core/v1"

	"github.com/skeg-project/skeg/internal/cluster/rollout"
	"github.com/skeg-project/skeg/pkg/resources"
)

// reason is the value of an Event's Reason field.
type reason string

const (
	started    reason = "RolloutStarted"
	failed     reason = "RolloutFailed"
	paused     reason = "RolloutPaused"
	stopped    reason = "RolloutStopped"
	resumed    reason = "RolloutResumed"
	complete   reason = "RolloutComplete"
	superseded reason = "RolloutSuperseded"
	rolledBack reason = "RolloutRolledBack"
)

// phaseReasons has the phases that get an Event. A rollout is in the other phases only while it is in progress.
var phaseReasons = map[resources.Phase]reason{
	resources.PhasePaused: paused, resources.PhaseFailed: stopped,
	resources.PhaseComplete: complete, resources.PhaseSuperseded: superseded, resources.PhaseRolledBack: rolledBack,
}

// next returns the reason of the first Event that a rollout lacks, or "" if it lacks none.
func next(recorded []reason, r resources.RolloutSpec) reason {
	attempt := recorded // the Events since the rollout was last resumed
	for i, was := range recorded {
		if was == resumed {
			attempt = recorded[i+1:]
		}
	}
	has := func(what reason) bool { return slices.Contains(attempt, what) }
	phaseReason := phaseReasons[r.Phase]
	switch {
	case len(recorded) == 0:
		return started
	case (has(paused) || has(stopped)) && (phaseReason == "" || phaseReason == complete):
		return resumed
	case r.Failure != nil && !has(failed):
		return failed
	case !has(phaseReason):
		return phaseReason
	default:
		return ""
	}
}

func (what reason) severity() string {
	if what == failed || what == stopped || what == rolledBack {
		return corev1.EventTypeWarning
	}
	return corev1.EventTypeNormal
}

// message returns an Event's message. It never quotes the Reason of a rollout or a failure, which can hold a component's log,
// and so a secret.
func (what reason) message(r resources.RolloutSpec) string {
	subject := fmt.Sprint("The rollout of revision ", r.Revision)
	switch what {
	case started:
		return subject + " has started"
	case failed:
		cause := subject + " has failed"
		if r.Failure.Node != "" {
			cause = rollout.Describe(r.Failure)
		}
		return fmt.Sprintf("%s; `skegctl get rollout %d -o yaml` says why", cause, r.Revision)
	case paused:
		return subject + " is paused; `skegctl rollout resume` lets it go on"
	case stopped:
		return subject + " cannot go on or back by itself; `skegctl rollout status` says what to do"
	case resumed:
		return subject + " goes on"
	case superseded:
		return subject + " has given way to a later one"
	case rolledBack:
		return fmt.Sprintf("%s has been given up; revision %d brings the old configuration back", subject, r.Revision+1)
	default:
		steps := len(slices.DeleteFunc(slices.Clone(r.Steps), func(s resources.Step) bool { return s.Kind == resources.StepRewrite }))
		for _, pool := range r.Pools {
			steps += pool.Done
		}
		return fmt.Sprintf("%s is complete; restarts: %d", subject, steps)
	}
}
