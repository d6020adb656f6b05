package rollout

import (
	"context"
	"sync/atomic"
	"time"

	"go.uber.org/zap"

	"github.com/skeg-project/skeg/internal/cluster/migration"
	"github.com/skeg-project/skeg/internal/cluster/rollout"
	"github.com/skeg-project/skeg/internal/model/records"
	"github.com/skeg-project/skeg/pkg/config"
)

const (
	// checkpointInterval is how often a rewrite's progress is stored, and so the most work that a new leader repeats.
	checkpointInterval = 3 * time.Second
	// rewritePatience is how long a rewrite may make no progress. It spans two compactions of etcd, which make room.
	rewritePatience = 11 * time.Minute
)

// rewriter carries out the rewrite of stored objects in the background.
type rewriter struct {
	migrator migration.Migrator
	log      *zap.Logger
	// changed is called when there is a new checkpoint.
	changed func()

	checkpoint atomic.Pointer[records.Rewrite]
	// cancel is nil while nothing runs. It returns once the run has stopped.
	cancel func()
}

// follow starts or stops the rewrite as the state asks. It returns the newest checkpoint, or nil.
func (r *rewriter) follow(ctx context.Context, state *records.ClusterState) *records.Rewrite {
	wanted := rollout.RewriteTask(state)
	if r.cancel != nil && (wanted == nil || !wanted.Began.Equal(r.checkpoint.Load().Began)) {
		r.stop()
	}
	if r.cancel == nil && wanted != nil {
		ctx, cancel := context.WithCancel(ctx)
		done := make(chan struct{})
		r.checkpoint.Store(wanted)
		r.cancel = func() {
			cancel()
			<-done
		}
		go func() {
			defer close(done)
			r.run(ctx, &state.Head.Config, *wanted)
		}()
	}
	return r.checkpoint.Load()
}

func (r *rewriter) stop() {
	if r.cancel != nil {
		r.cancel()
	}
	r.cancel = nil
	r.checkpoint.Store(nil)
}

func (r *rewriter) run(ctx context.Context, cluster *config.Cluster, run records.Rewrite) {
	advanced, published := time.Now(), time.Now()
	publish := func(run records.Rewrite) {
		published = time.Now()
		r.checkpoint.Store(&run)
		r.changed()
	}
	for {
		var err error
		run.Error = ""
		run, err = r.migrator.Run(ctx, cluster, run, func(run records.Rewrite) {
			if advanced = time.Now(); time.Since(published) > checkpointInterval {
				publish(run)
			}
		})
		if ctx.Err() != nil {
			return
		}
		if err != nil {
			run.Error = err.Error()
		}
		run.Ended = err == nil || time.Since(advanced) > rewritePatience
		if publish(run); run.Ended {
			r.log.Info("rewrote stored objects", zap.Int("objects", run.Rewritten), zap.Stringers("left", run.Left), zap.Error(err))
			return
		}
		select {
		case <-ctx.Done():
			return
		case <-time.After(checkpointInterval):
		}
	}
}
