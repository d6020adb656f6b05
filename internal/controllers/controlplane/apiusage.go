package controlplane

import (
	"context"
	"time"

	"go.uber.org/zap"

	"github.com/skeg-project/skeg/internal/controllers/reconcile"
	"github.com/skeg-project/skeg/pkg/config"
	"github.com/skeg-project/skeg/pkg/resources"
)

// usageInterval is how precisely a request for a deprecated API is dated, and how much an API server's crash can hide.
const usageInterval = 5 * time.Minute

// APIUsage samples the node's API server while it is healthy, so that preflight knows when deprecated APIs were last requested.
func APIUsage(sample func(context.Context) error) reconcile.Controller {
	// The first sample can wait, since it covers all the time since the API server started. A boot has better uses for the CPU.
	due := time.Now().Add(time.Minute)
	return reconcile.Controller{
		ID:             "controlplane.APIUsage",
		Reads:          []reconcile.Kind{reconcile.Of[resources.ServiceSpec]()},
		ReadsExternal:  []reconcile.External{reconcile.Components, reconcile.Disk},
		WritesExternal: []reconcile.External{reconcile.Disk},
		Body: reconcile.Loop(func(ctx context.Context, rt reconcile.Runtime) (time.Duration, error) {
			if wait := time.Until(due); wait > 0 {
				return wait, nil
			}
			if apiServer, _ := reconcile.Get[resources.ServiceSpec](ctx, rt, config.ComponentAPIServer); !apiServer.Healthy {
				return 0, nil
			}
			due = time.Now().Add(usageInterval)
			// A failure is not retried sooner: the metrics are megabytes, and the next sample covers this one's time too.
			if err := sample(ctx); err != nil && ctx.Err() == nil {
				rt.Log.Warn("requests for deprecated APIs were not sampled", zap.Error(err))
			}
			return usageInterval, nil
		}),
	}
}
