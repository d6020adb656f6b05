// Package reconcile is the frame that skeg's controllers share: a loop, and typed reads and writes of resources.
package reconcile

import (
	"context"
	"time"

	"github.com/cosi-project/runtime/pkg/controller"
	"go.uber.org/zap"

	"github.com/skeg-project/skeg/internal/store"
)

const (
	firstRetry = 100 * time.Millisecond
	lastRetry  = 10 * time.Second
)

// Runtime is a controller's access to its resources.
type Runtime struct {
	controller.Runtime
	Log *zap.Logger

	signal <-chan struct{}
}

// Func brings the outputs in line with the inputs. It runs whenever an input changes, and after again if that is not zero.
type Func func(ctx context.Context, rt Runtime) (again time.Duration, err error)

// Controller is a named function from resources to resources, and at most one effect.
type Controller struct {
	ID     string
	Reads  []Kind
	Writes []Kind
	// Signal, if set, counts as a change of input each time that it receives.
	Signal <-chan struct{}
	// Body runs until its context ends. It is most often a Loop.
	Body func(ctx context.Context, rt Runtime)
}

// Name implements controller.Controller.
func (c Controller) Name() string { return c.ID }

// Inputs implements controller.Controller.
func (c Controller) Inputs() []controller.Input {
	inputs := make([]controller.Input, len(c.Reads))
	for i, kind := range c.Reads {
		inputs[i] = controller.Input{Namespace: kind.DefaultNamespace, Type: kind.Type, Kind: controller.InputWeak}
	}
	return inputs
}

// Outputs implements controller.Controller.
func (c Controller) Outputs() []controller.Output {
	outputs := make([]controller.Output, len(c.Writes))
	for i, kind := range c.Writes {
		outputs[i] = controller.Output{Type: kind.Type, Kind: controller.OutputExclusive}
	}
	return outputs
}

// Run implements controller.Controller.
func (c Controller) Run(ctx context.Context, rt controller.Runtime, log *zap.Logger) error {
	c.Body(ctx, Runtime{Runtime: rt, Log: log, signal: c.Signal})
	return nil
}

// Loop returns a body that calls reconcile until its context ends. It retries errors itself, because the runtime's
// own backoff grows to a minute and is not cut short by new input. Each distinct error is logged once.
func Loop(reconcile Func) func(context.Context, Runtime) {
	return func(ctx context.Context, rt Runtime) {
		retry, logged := firstRetry, ""
		for {
			again, err := reconcile(ctx, rt)
			switch {
			case ctx.Err() != nil:
				return
			case err == nil:
				retry, logged = firstRetry, ""
			default:
				if err.Error() != logged {
					logged = err.Error()
					rt.Log.Warn("will retry", zap.Error(err))
				}
				again, retry = retry, min(2*retry, lastRetry)
			}
			var timer <-chan time.Time
			if again != 0 {
				timer = time.After(again)
			}
			select {
			case <-ctx.Done():
				return
			case <-rt.EventCh():
			case <-rt.signal:
			case <-timer:
			}
		}
	}
}

// Tenure is the work of a lock's holder. Its context ends when the lock is in doubt. If it returns, the lock is given up.
type Tenure func(ctx context.Context, rt Runtime, fence *store.Fence) error

// Holding returns a body that competes for a lock again and again, and runs work while it has it.
func Holding(s *store.Store, lock store.Lock, node string, work Tenure) func(context.Context, Runtime) {
	return func(ctx context.Context, rt Runtime) {
		for ctx.Err() == nil {
			err := s.Hold(ctx, lock, node, func(held context.Context, fence *store.Fence) error {
				rt.Log.Info("took the lock", zap.String("lock", string(lock)))
				return work(held, rt, fence)
			})
			if ctx.Err() == nil {
				rt.Log.Warn("lost the lock", zap.String("lock", string(lock)), zap.Error(err))
			}
			// A node on which the work cannot be done leaves time for another to take over.
			select {
			case <-ctx.Done():
			case <-time.After(firstRetry):
			}
		}
	}
}
