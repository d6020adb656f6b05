package kubelet

import (
	"context"
	"errors"
	"fmt"
	"time"

	"go.uber.org/zap"

	"github.com/skeg-project/skeg/internal/cri"
	"github.com/skeg-project/skeg/internal/executor"
)

const (
	// minBackoff is long enough that a registry's hiccup is not three failures in a row.
	minBackoff = 2 * time.Second
	maxBackoff = time.Minute
	// recheckInterval is how often the image and files of a pod that does not run are looked for again.
	recheckInterval = 10 * time.Second
)

// goal is a spec for as long as it is wanted. Failures and backoff belong to it, so a new hash begins with neither.
type goal struct {
	spec   executor.Spec   // without a pod until the first Ensure
	ctx    context.Context // ends when the goal is superseded
	cancel context.CancelFunc

	// These belong to the run goroutine.
	failures int
	obstacle error      // why the last attempt to place it failed
	pull     chan error // nil unless an attempt waits for the image
	began    time.Time  // of the last attempt
	backoff  time.Duration
	retryAt  time.Time
}

func newGoal(ctx context.Context, spec executor.Spec) *goal {
	ctx, cancel := context.WithCancel(ctx)
	return &goal{spec: spec, ctx: ctx, cancel: cancel}
}

func (g *goal) is(hash string) bool { return g.spec.Pod != nil && g.spec.Hash == hash }

// advance takes the next step towards a goal. Whatever can fail is done before the old manifest is touched.
func (c *component) advance(g *goal) {
	last, placed := c.seen.latest(c.placement.uid), g.is(c.placement.hash) && c.placement.uid != ""
	switch {
	case g.spec.Pod == nil || g.ctx.Err() != nil:
	case placed && last != nil && last.Running:
		g.obstacle, g.pull = nil, nil
	case g.pull != nil:
		select {
		case err := <-g.pull:
			if g.pull = nil; err == nil {
				err = c.install(g.spec, placed)
			}
			c.conclude(g, err)
		default:
		}
	case time.Now().Before(g.retryAt), placed && g.obstacle == nil && time.Since(g.began) < recheckInterval:
	default:
		if err := g.spec.Check(); err != nil {
			c.conclude(g, err)
			return
		}
		pull := make(chan error, 1)
		g.pull, g.began = pull, time.Now()
		c.helpers.Go(func() {
			pull <- c.obtainImage(g)
			signal(c.wake)
		})
	}
}

func (c *component) obtainImage(g *goal) error {
	image := g.spec.Pod.Spec.Containers[0].Image
	present, err := c.Runtime.HasImage(g.ctx, image)
	switch {
	case present, errors.Is(err, cri.ErrCannotPull): // the kubelet may have an image service of its own
		return nil
	case err != nil:
		return err
	}
	c.logger.Info("pulling", zap.String("image", image))
	if err = c.Runtime.Pull(g.ctx, image); err != nil && !errors.Is(err, cri.ErrDown) {
		return fmt.Errorf("the image is missing: %w; correct its name, or import it into the runtime", err)
	}
	return err
}

func (c *component) install(spec executor.Spec, placed bool) error {
	if err := c.writeFiles(spec); err != nil || placed {
		return err
	}
	if err := c.record().Write(c.tally); err != nil {
		return err
	}
	placement, err := c.place(spec)
	if err != nil {
		return err
	}
	c.logger.Info("placed", zap.String("hash", placement.hash), zap.String("uid", placement.uid))
	c.placement, c.waitingSince = placement, time.Now()
	return nil
}

// conclude notes how an attempt ended. A runtime that is down is no fault of the spec's.
func (c *component) conclude(g *goal, err error) {
	if g.obstacle = err; err == nil || g.ctx.Err() != nil {
		return
	}
	c.logger.Warn("cannot start", zap.Error(err))
	if !errors.Is(err, cri.ErrDown) {
		g.failures++
	}
	g.backoff = min(max(2*g.backoff, minBackoff), maxBackoff)
	g.retryAt = time.Now().Add(g.backoff)
}
