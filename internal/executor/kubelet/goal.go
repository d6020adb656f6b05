package kubelet

import (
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

// goal adds to a goal what its attempts have met with, so that a new hash begins with none of it.
type goal struct {
	*executor.Goal
	failures int
	obstacle error      // why the last attempt to place it failed
	pull     chan error // nil unless an attempt waits for the image
	began    time.Time  // of the last attempt
}

// advance takes the next step towards a goal. Whatever can fail is done before the old manifest is touched.
func (c *component) advance(g *goal) {
	last, placed := c.seen.latest(c.placement.uid), g.Is(c.placement.hash) && c.placement.uid != ""
	switch {
	case g.Spec.Pod == nil || g.Ctx.Err() != nil:
	case placed && last != nil && last.Running:
		g.obstacle, g.pull = nil, nil
	case g.pull != nil:
		select {
		case err := <-g.pull:
			if g.pull = nil; err == nil {
				err = c.install(g.Spec, placed)
			}
			c.conclude(g, err)
		default:
		}
	case time.Now().Before(g.RetryAt), placed && g.obstacle == nil && time.Since(g.began) < recheckInterval:
	default:
		if err := g.Spec.Check(); err != nil {
			c.conclude(g, err)
			return
		}
		pull := make(chan error, 1)
		g.pull, g.began = pull, time.Now()
		c.helpers.Go(func() {
			pull <- c.obtainImage(g)
			executor.Signal(c.wake)
		})
	}
}

func (c *component) obtainImage(g *goal) error {
	image := g.Spec.Pod.Spec.Containers[0].Image
	present, err := c.Runtime.HasImage(g.Ctx, image)
	switch {
	case present, errors.Is(err, cri.ErrCannotPull): // the kubelet may have an image service of its own
		return nil
	case err != nil:
		return err
	}
	c.logger.Info("pulling", zap.String("image", image))
	if err = c.Runtime.Pull(g.Ctx, image); err != nil && !errors.Is(err, cri.ErrDown) {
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
	if g.obstacle = err; err == nil || g.Ctx.Err() != nil {
		return
	}
	c.logger.Warn("cannot start", zap.Error(err))
	if !errors.Is(err, cri.ErrDown) {
		g.failures++
	}
	g.Postpone(minBackoff, maxBackoff)
}
