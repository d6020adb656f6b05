// Package nodes is the node's part in the cluster: it reports itself, shows the other members,
// and notices when it has been removed or has missed a restore.
package nodes

import (
	"context"
	"errors"
	"reflect"
	"time"

	"github.com/skeg-project/skeg/internal/buildinfo"
	"github.com/skeg-project/skeg/internal/controllers/reconcile"
	"github.com/skeg-project/skeg/internal/controllers/unlisted"
	"github.com/skeg-project/skeg/internal/plan"
	"github.com/skeg-project/skeg/internal/probation"
	"github.com/skeg-project/skeg/internal/store"
	"github.com/skeg-project/skeg/pkg/config"
	"github.com/skeg-project/skeg/pkg/resources"
)

// Presence keeps the node online in etcd, and writes its report whenever that changes.
// It reports only once etcd has made the node a voter. lastLines returns the end of a component's log.
func Presence(s *store.Store, self store.Member, lastLines func(context.Context, config.ComponentName) []string) reconcile.Controller {
	self.Voter = true
	return reconcile.Controller{
		ID: "nodes.Presence",
		Reads: []reconcile.Kind{
			reconcile.Of[unlisted.Probation](), reconcile.Of[resources.ServiceSpec](), reconcile.Of[unlisted.Issued](), reconcile.Of[unlisted.Fetch](),
			reconcile.Of[unlisted.Seat](),
		},
		Writes: []reconcile.Kind{reconcile.Of[unlisted.Link]()},
		Body: reconcile.Holding(s, store.Presence(self.Name), self.Name, func(held context.Context, rt reconcile.Runtime, fence *store.Fence) error {
			ctx, giveUp := context.WithCancelCause(held)
			defer giveUp(nil)
			var written store.Report
			reconcile.Loop(func(ctx context.Context, rt reconcile.Runtime) (time.Duration, error) {
				report, complete := compose(ctx, rt, lastLines)
				if seat, _ := reconcile.Current[unlisted.Seat](ctx, rt); seat.Voter && complete && !reflect.DeepEqual(report, written) {
					stamped := report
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

// compose returns false while something is still unknown of a component.
func compose(ctx context.Context, rt reconcile.Runtime, lastLines func(context.Context, config.ComponentName) []string) (store.Report, bool) {
	issued, _ := reconcile.Current[unlisted.Issued](ctx, rt)
	fetch, _ := reconcile.Current[unlisted.Fetch](ctx, rt)
	report := store.Report{
		Skeg: buildinfo.Version(), Revision: issued.Revision, Fetch: fetch.Fetch, Components: map[config.ComponentName]store.ComponentReport{},
	}
	for _, name := range plan.Components {
		record, decided := reconcile.Get[unlisted.Probation](ctx, rt, name)
		service, observed := reconcile.Get[resources.ServiceSpec](ctx, rt, name)
		if !decided || !observed {
			return report, false
		}
		if service.Hash != record.Current.Pod.Hash {
			service = resources.ServiceSpec{Reason: "starting"}
		}
		state := store.ComponentReport{Progress: record.Progress(), Healthy: service.Healthy, Reason: service.Reason}
		if state.Crashing = !service.Healthy && service.Failures >= probation.CrashLoop; state.Crashing {
			state.Log = lastLines(ctx, name)
		}
		report.Components[name] = state
	}
	return report, true
}
