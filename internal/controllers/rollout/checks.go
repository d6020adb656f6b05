package rollout

import (
	"context"
	"sync/atomic"
	"time"

	"github.com/skeg-project/skeg/internal/cluster/rollout"
	"github.com/skeg-project/skeg/pkg/config"
	"github.com/skeg-project/skeg/pkg/resources"
)

// checkPause is the least time between two evaluations in one round. An evaluation that took longer is followed by a pause as long.
const checkPause = 2 * time.Second

// relaxedPause takes its place in a relaxed round, which can last for days.
const relaxedPause = 30 * time.Second

// checker evaluates the checks in the background, again and again, for as long as the leader's decisions ask for one round.
type checker struct {
	unmet func(context.Context, []config.Check) []resources.UnmetCheck
	// ended is called after each evaluation.
	ended func()

	round  rollout.CheckRound
	cancel context.CancelFunc
	// latest belongs to the round. It is nil while no round is asked for.
	latest *atomic.Pointer[rollout.CheckResults]
}

// results returns the newest results of the current round, or the zero value.
func (c *checker) results() rollout.CheckResults {
	if c.latest == nil {
		return rollout.CheckResults{}
	}
	return *c.latest.Load()
}

// follow switches to a round, and forgets the results of the one before. The zero round ends all evaluation, and so does the end of ctx.
func (c *checker) follow(ctx context.Context, round rollout.CheckRound, checks []config.Check) {
	if round == c.round {
		return
	}
	if c.latest != nil {
		c.cancel()
	}
	if c.round, c.latest = round, nil; round == (rollout.CheckRound{}) {
		return
	}
	latest := new(atomic.Pointer[rollout.CheckResults])
	latest.Store(&rollout.CheckResults{})
	ctx, c.cancel = context.WithCancel(ctx)
	c.latest = latest
	pause := checkPause
	if round.Relaxed {
		pause = relaxedPause
	}
	go func() {
		for ctx.Err() == nil {
			began := time.Now()
			unmet := c.unmet(ctx, checks)
			if ctx.Err() != nil {
				return
			}
			latest.Store(&rollout.CheckResults{Of: round, Unmet: unmet})
			c.ended()
			select {
			case <-ctx.Done():
			case <-time.After(max(pause, time.Since(began))):
			}
		}
	}()
}
