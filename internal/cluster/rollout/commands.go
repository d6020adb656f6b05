package rollout

import (
	"fmt"
	"time"

	"github.com/skeg-project/skeg/internal/cluster/plan"
	"github.com/skeg-project/skeg/internal/model/records"
	"github.com/skeg-project/skeg/pkg/resources"
)

// Pause returns the writes that stop the head's rollout once its running step has ended.
func Pause(state *records.ClusterState, by string, now time.Time) (records.Decision, error) {
	r := Of(state, now)
	if Ended(r.Phase) {
		return records.Decision{}, fmt.Errorf("there is nothing to pause: the rollout of revision %d is %s", r.Revision, r.Phase)
	}
	if r.Phase == resources.PhasePaused {
		return records.Decision{}, nil
	}
	setPhase(&r, resources.PhasePaused, plan.Reason{Code: resources.ReasonPaused, Text: "paused by " + by + "; run `skegctl rollout resume` to go on"})
	r.Behind, r.Advanced = nil, now
	return records.Decision{Rollouts: []resources.RolloutSpec{r}}, nil
}

// Resume returns the writes that let a paused or failed rollout go on. A step that failed is tried again.
func Resume(state *records.ClusterState, now time.Time) (records.Decision, error) {
	r := Of(state, now)
	switch r.Phase {
	case resources.PhasePaused, resources.PhaseFailed:
		setPhase(&r, resources.PhaseRolling, plan.Reason{})
		r.Failure, r.Advanced = nil, now
		return records.Decision{Rollouts: []resources.RolloutSpec{r}, Rewrites: retryRewrite(state, now)}, nil
	case resources.PhaseComplete:
		return records.Decision{}, fmt.Errorf("there is nothing to resume: the rollout of revision %d is %s", r.Revision, r.Phase)
	default:
		return records.Decision{}, nil
	}
}

// CheckAbort says why the head's rollout cannot be aborted, or returns nil.
func CheckAbort(state *records.ClusterState) error {
	switch head, good := state.Head, state.Baseline; {
	case soakIsLast(state):
	case good.Revision == head.Number && len(UnfinishedReboots(state)) > 0:
	case rotatesOnly(state):
		return checkTurnBack(head.Rotation)
	case good.Revision == head.Number:
		return fmt.Errorf("there is nothing to abort: revision %d has been rolled out; `skegctl rollback` undoes it", head.Number)
	case head.Undoes != 0:
		return fmt.Errorf("revision %d is itself the way back to revision %d", head.Number, good.Revision)
	case !CanReturn(state, good.Version):
		return fmt.Errorf("API servers already write %s's formats, so the upgrade can only go on; `skegctl rollout pause` holds it", state.MinorFloor)
	case !CanReturnEtcd(state):
		return fmt.Errorf("%s, so the upgrade can only go on; to undo another part of the change, change the configuration", etcdHasMoved(state))
	}
	return nil
}

// Abort returns the writes that abandon the head's rollout and roll back to good, the baseline's revision. In a soak, they
// undo the upgrade only if no other change is on its way.
func Abort(state *records.ClusterState, good *records.Revision, by string, now time.Time) (records.Decision, error) {
	if err := CheckAbort(state); err != nil {
		return records.Decision{}, err
	}
	r := Of(state, now)
	if withdrawsKey(r, state.Head, good) {
		return records.Decision{}, fmt.Errorf("%s; apply a configuration that keeps the key instead", keyWithdrawn)
	}
	back, where, err := goBack(state, good, soakIsLast(state), by, "aborted", now)
	if err != nil {
		return records.Decision{}, err
	}
	if back.Revision.Reboots = nil; !back.Revision.Soaks() {
		r.Soak = nil
	}
	setPhase(&r, resources.PhaseRolledBack, plan.Reason{Code: resources.ReasonAborted, Text: fmt.Sprintf("aborted by %s; %s", by, where)})
	r.Advanced = now
	back.Rollouts = []resources.RolloutSpec{r}
	return back, nil
}
