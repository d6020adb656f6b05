// Package nodes is the node's part in the cluster: it reports itself, shows the other members,
// and notices when it has been removed or has missed a restore.
package nodes

import (
	"context"
	"errors"
	"reflect"
	"sync"
	"time"

	"github.com/skeg-project/skeg/internal/controllers/reconcile"
	"github.com/skeg-project/skeg/internal/controllers/unlisted"
	"github.com/skeg-project/skeg/internal/relay"
	"github.com/skeg-project/skeg/internal/store"
	"github.com/skeg-project/skeg/pkg/resources"
)

// Presence keeps a control-plane node online in etcd, with the workers that follow it, and writes its report whenever that changes.
// It reports only once etcd has made the node a voter.
func Presence(s *store.Store, self store.Member, workers *relay.Relay) reconcile.Controller {
	self.Voter = true
	return reconcile.Controller{
		ID:     "nodes.Presence",
		Reads:  []reconcile.Kind{reconcile.Of[unlisted.Report](), reconcile.Of[unlisted.Seat]()},
		Writes: []reconcile.Kind{reconcile.Of[unlisted.Link]()},
		Body: reconcile.Holding(s, store.Presence(self.Name), self.Name, func(held context.Context, rt reconcile.Runtime, fence *store.Fence) error {
			ctx, giveUp := context.WithCancelCause(held)
			defer giveUp(nil)
			var relaying sync.WaitGroup
			defer relaying.Wait()
			relaying.Go(func() { giveUp(workers.Run(ctx, fence)) })

			var written unlisted.Report
			reconcile.Loop(func(ctx context.Context, rt reconcile.Runtime) (time.Duration, error) {
				report, complete := reconcile.Current[unlisted.Report](ctx, rt)
				if seat, _ := reconcile.Current[unlisted.Seat](ctx, rt); seat.Voter && complete && !reflect.DeepEqual(report, written) {
					stamped := report.Report
					stamped.Time = time.Now()
					// An unconfirmed report could land after the next one. A new tenure fences it off.
					if err := fence.Report(ctx, self, stamped); err != nil {
						giveUp(err)
						return 0, err
					}
					written = report
				}
				return 0, reconcile.Put(ctx, rt, resources.Current, unlisted.Link{Up: true})
			})(ctx, rt)
			return errors.Join(context.Cause(ctx), reconcile.Put(context.WithoutCancel(ctx), rt, resources.Current, unlisted.Link{}))
		}),
	}
}
