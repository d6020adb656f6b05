package process

import (
	"context"
	"fmt"
	"sync"
	"time"

	"go.uber.org/zap"
	corev1 "k8s.io/api/core/v1"

	"github.com/skeg-project/skeg/internal/executor"
)

const (
	minBackoff = 100 * time.Millisecond
	maxBackoff = 15 * time.Second
	// stableRun is how long an instance must have run for its crash to be retried after minBackoff again.
	stableRun = 30 * time.Second
)

// goal is a spec for as long as it is wanted. Failures and backoff belong to it, so a new hash begins with neither.
type goal struct {
	spec   executor.Spec   // without a pod until the first Ensure
	ctx    context.Context // ends when the goal is superseded
	cancel context.CancelFunc

	backoff time.Duration
	retryAt time.Time
}

func newGoal(ctx context.Context, spec executor.Spec) *goal {
	ctx, cancel := context.WithCancel(ctx)
	return &goal{spec: spec, ctx: ctx, cancel: cancel}
}

func (g *goal) is(hash string) bool { return g.spec.Pod != nil && g.spec.Hash == hash }

func (g *goal) postpone() {
	g.backoff = min(max(2*g.backoff, minBackoff), maxBackoff)
	g.retryAt = time.Now().Add(g.backoff)
}

// supervisor moves one component towards its goal.
type supervisor struct {
	ctx     context.Context
	home    home
	output  *logFile
	resolve func(context.Context, *corev1.Pod) (string, error)
	logger  *zap.Logger
	changed chan<- struct{}

	// These belong to the run goroutine.
	record record
	exited <-chan string // says how the instance ended; nil when none runs

	mu      sync.Mutex
	goal    *goal
	current executor.Status
}

func (s *supervisor) want(spec executor.Spec) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.goal.is(spec.Hash) {
		return
	}
	s.goal.cancel()
	s.goal = newGoal(s.ctx, spec)
	s.current.Failures, s.current.Reason = 0, ""
	if s.current.State == executor.Backoff {
		s.current.State = executor.Starting
	}
	s.notify()
}

func (s *supervisor) wanted() *goal {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.goal
}

func (s *supervisor) status() executor.Status {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.current
}

func (s *supervisor) update(change func(*executor.Status)) {
	s.mu.Lock()
	defer s.mu.Unlock()
	before := s.current
	change(&s.current)
	if s.current != before {
		s.notify()
	}
}

func (s *supervisor) notify() {
	select {
	case s.changed <- struct{}{}:
	default:
	}
}

// adopt takes over what the last executor left.
func (s *supervisor) adopt() (err error) {
	if s.record, err = s.home.survey(s.ctx); err != nil {
		return err
	}
	s.current.Hash, s.current.Restarts = s.record.Hash, s.record.Restarts
	if s.record.Process.Alive() {
		s.logger.Info("adopted", zap.Int("pid", s.record.Process.PID))
		s.track(watchAdopted(s.ctx, s.record.Process))
	}
	return nil
}

func (s *supervisor) run() {
	for s.ctx.Err() == nil {
		g, running := s.wanted(), s.exited != nil
		switch {
		case running && s.record.stopping():
			s.finishStop()
		case g.spec.Pod == nil, running && g.is(s.record.Hash):
			s.await(g.ctx)
		case time.Now().Before(g.retryAt):
			ctx, cancel := context.WithDeadline(g.ctx, g.retryAt)
			s.await(ctx)
			cancel()
		default:
			if err := s.replace(g); err != nil && g.ctx.Err() == nil {
				s.logger.Warn("cannot start", zap.Error(err))
				s.fail(g, err.Error())
			}
		}
	}
}

// replace starts the goal's instance. Whatever can fail while the old one still runs is done first.
func (s *supervisor) replace(g *goal) error {
	if s.exited == nil {
		s.update(func(status *executor.Status) { status.State = executor.Starting })
	}
	if err := g.spec.Check(); err != nil {
		return err
	}
	path, err := s.findExecutable(g)
	if err != nil {
		return err
	}
	if s.exited != nil {
		if s.record, err = s.home.beginStop(s.record); err != nil {
			return fmt.Errorf("stop the old instance: %w", err)
		}
		s.logger.Info("stopping", zap.Int("pid", s.record.Process.PID))
		s.update(func(status *executor.Status) { status.State = executor.Stopping })
		for s.exited != nil && s.ctx.Err() == nil {
			s.finishStop()
		}
	}
	if err := g.ctx.Err(); err != nil {
		return err
	}
	var exited <-chan string
	if s.record, exited, err = s.home.launch(g.ctx, s.record, g.spec, path, s.output.path); err != nil {
		return err
	}
	s.logger.Info("started", zap.Int("pid", s.record.Process.PID), zap.String("hash", s.record.Hash))
	s.track(exited)
	return nil
}

// findExecutable calls resolve, and keeps watching the old instance meanwhile.
func (s *supervisor) findExecutable(g *goal) (string, error) {
	var (
		path string
		err  error
	)
	resolving, done := context.WithCancel(g.ctx)
	go func() {
		defer done()
		path, err = s.resolve(g.ctx, g.spec.Pod)
	}()
	for resolving.Err() == nil {
		s.await(resolving)
	}
	if g.ctx.Err() != nil {
		return "", g.ctx.Err()
	}
	if err != nil {
		return "", err
	}
	return checkExecutable(path)
}

// finishStop waits out an instance that has been told to stop. A new goal does not interrupt it.
func (s *supervisor) finishStop() {
	if err := s.record.Process.KillAfter(s.ctx, s.record.graceLeft()); err != nil && s.ctx.Err() == nil {
		s.logger.Error("cannot kill the instance; waiting for it to exit", zap.Error(err))
	}
	s.await(s.ctx)
}

// await returns when the context ends or the instance exits.
func (s *supervisor) await(ctx context.Context) {
	select {
	case <-ctx.Done():
	case how := <-s.exited:
		s.exited = nil
		s.noteExit(how)
	}
}

func (s *supervisor) track(exited <-chan string) {
	s.exited = exited
	s.update(func(status *executor.Status) {
		status.Hash, status.PID, status.StartedAt = s.record.Hash, s.record.Process.PID, s.record.StartedAt
		status.State, status.Restarts, status.Reason = executor.Running, s.record.Restarts, ""
		if s.record.stopping() {
			status.State = executor.Stopping
		}
	})
}

func (s *supervisor) noteExit(how string) {
	g := s.wanted()
	if s.record.stopping() || !g.is(s.record.Hash) {
		s.logger.Info("stopped", zap.String("how", how))
		s.update(func(status *executor.Status) { status.State, status.PID = executor.Starting, 0 })
		return
	}
	s.logger.Warn("crashed", zap.String("how", how))
	if time.Since(s.record.StartedAt) >= stableRun {
		g.backoff = 0
	}
	s.fail(g, how)
}

// fail counts a failure of the goal, and delays its next attempt.
func (s *supervisor) fail(g *goal, reason string) {
	g.postpone()
	s.update(func(status *executor.Status) {
		if s.exited == nil {
			status.State, status.PID = executor.Starting, 0
		}
		if g != s.goal {
			return
		}
		status.Failures++
		status.Reason = reason
		if s.exited == nil {
			status.State, status.Hash = executor.Backoff, g.spec.Hash
		}
	})
}
