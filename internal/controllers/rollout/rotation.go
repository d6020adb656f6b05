package rollout

import (
	"cmp"
	"context"
	"sync"
	"sync/atomic"
	"time"

	"github.com/skeg-project/skeg/internal/cluster/rollout"
	"github.com/skeg-project/skeg/internal/cluster/store"
	"github.com/skeg-project/skeg/internal/model/records"
	"github.com/skeg-project/skeg/internal/pki/pki"
	"github.com/skeg-project/skeg/pkg/resources"
)

const (
	// workRetry is the pause after a task of a rotation has failed.
	workRetry = 5 * time.Second
	// relist is how often the dependents are listed while a rotation holds.
	relist = 15 * time.Second
	// relistFactor keeps a large cluster from spending more than a part of a long hold on that list.
	relistFactor = 4
)

// RotationWork is what a rotation needs the leader to do besides restarts. The phase is in state.Head.Rotation.
type RotationWork interface {
	// Finish runs after the restarts of the phases Sign and Retire, and the phase ends only once it has succeeded. It is called again
	// after an error, and by a new leader.
	Finish(ctx context.Context, state *records.ClusterState, fence *store.Fence) error
	// Dependents runs after Finish in the phase Sign. The old keys are not retired while one of its results blocks.
	Dependents(ctx context.Context, state *records.ClusterState) ([]resources.KeyDependent, error)
}

// rotationRunner runs at most one rollout.RotationTask, in the background.
type rotationRunner struct {
	work  RotationWork
	store *store.Store
	fence *store.Fence
	// wake is called whenever there is a new result.
	wake func()

	task    rollout.RotationTask
	cancel  context.CancelFunc
	running sync.WaitGroup
	result  atomic.Pointer[rollout.RotationResult]
}

func (r *rotationRunner) latest() rollout.RotationResult {
	return *cmp.Or(r.result.Load(), &rollout.RotationResult{})
}

// run starts a task unless it is running, and ends any other.
func (r *rotationRunner) run(ctx context.Context, task rollout.RotationTask) {
	if task == r.task || (task.Kind == "" && r.retiring()) {
		return
	}
	if r.stop(); task.Kind != "" {
		r.task = task
		ctx, r.cancel = context.WithCancel(ctx)
		r.running.Go(func() { r.repeat(ctx, task) })
	}
}

// retiring reports whether the running task finishes the phase Retire, and that phase is still the head's. The task takes down etcd's
// members in turn. The rollout waits for those as for any restart, and does not ask for the task meanwhile.
func (r *rotationRunner) retiring() bool {
	state, _ := r.store.Latest()
	phase := state.Head.Rotation
	return phase != nil && phase.Phase == pki.PhaseRetire && r.task == rollout.RotationTask{Kind: rollout.FinishPhase, Since: phase.Since}
}

func (r *rotationRunner) stop() {
	if r.cancel != nil {
		r.cancel()
	}
	r.running.Wait()
	r.task = rollout.RotationTask{}
	r.result.Store(nil)
}

func (r *rotationRunner) repeat(ctx context.Context, task rollout.RotationTask) {
	for {
		state, _ := r.store.Latest()
		if phase := state.Head.Rotation; phase == nil || phase.Since != task.Since {
			return
		}
		result, pause, began := rollout.RotationResult{Task: task}, workRetry, time.Now()
		if task.Kind == rollout.FinishPhase {
			result.Err = r.work.Finish(ctx, state, r.fence)
		} else if result.Dependents, result.Err = r.work.Dependents(ctx, state); result.Err == nil {
			pause = max(relist, relistFactor*time.Since(began))
		}
		if ctx.Err() != nil {
			return
		}
		r.result.Store(&result)
		if r.wake(); task.Kind == rollout.FinishPhase && result.Err == nil {
			return
		}
		select {
		case <-ctx.Done():
			return
		case <-time.After(pause):
		}
	}
}
