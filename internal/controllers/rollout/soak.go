package rollout

import (
	"context"
	"time"

	"go.uber.org/zap"

	"github.com/skeg-project/skeg/internal/cluster/rollout"
	"github.com/skeg-project/skeg/internal/model/records"
	"github.com/skeg-project/skeg/pkg/resources"
)

// ProveSoak runs one pass of a soak's proofs, with the API servers of these nodes.
type ProveSoak func(ctx context.Context, state *records.ClusterState, nodes []string) ([]records.Flaw, *resources.Failure)

// soakProofs runs the proofs of a soak in the background, one pass at a time.
type soakProofs struct {
	prove ProveSoak
	log   *zap.Logger
	// ended is called whenever a pass has ended.
	ended func()

	wanted *rollout.SoakProof
	last   rollout.SoakVerdict
	// running delivers the verdict of the pass that is running. It is nil if none is.
	running chan rollout.SoakVerdict
	cancel  context.CancelFunc
}

// verdict returns the result of the last pass that has ended.
func (s *soakProofs) verdict() rollout.SoakVerdict {
	select {
	case s.last = <-s.running:
		s.cancel()
		s.running = nil
		if s.last.Failure == nil {
			s.log.Info("the soak's proofs have passed", zap.Int("excused", len(s.last.Flaws)))
		}
	default:
	}
	return s.last
}

// run begins the wanted pass if it is due. It forgets any other, because a restart or a node that went down may have spoilt it.
func (s *soakProofs) run(ctx context.Context, state *records.ClusterState, wanted *rollout.SoakProof) {
	if wanted == nil || !s.wanted.Same(*wanted) {
		s.stop()
	}
	if s.wanted = wanted; wanted == nil || !wanted.Due || s.running != nil {
		return
	}
	running := make(chan rollout.SoakVerdict, 1)
	ctx, s.cancel = context.WithCancel(ctx)
	s.running = running
	go func() {
		verdict := rollout.SoakVerdict{Of: *wanted, Began: time.Now()}
		verdict.Flaws, verdict.Failure = s.prove(ctx, state, wanted.Servers)
		if verdict.Ended = time.Now(); ctx.Err() == nil {
			running <- verdict
			s.ended()
		}
	}()
}

func (s *soakProofs) stop() {
	if s.running != nil {
		s.cancel()
	}
	s.running, s.last = nil, rollout.SoakVerdict{}
}
