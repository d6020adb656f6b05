package controlplane

import (
	"context"
	"errors"
	"path/filepath"
	"slices"
	"time"

	"go.uber.org/zap"
	corev1 "k8s.io/api/core/v1"

	"github.com/skeg-project/skeg/internal/binaries"
	"github.com/skeg-project/skeg/internal/controllers/reconcile"
	"github.com/skeg-project/skeg/internal/controllers/unlisted"
	"github.com/skeg-project/skeg/internal/plan"
	"github.com/skeg-project/skeg/internal/rollout"
	"github.com/skeg-project/skeg/internal/selfcopy"
	"github.com/skeg-project/skeg/internal/statedir"
	"github.com/skeg-project/skeg/internal/staticpod"
	"github.com/skeg-project/skeg/internal/store"
	"github.com/skeg-project/skeg/pkg/config"
	"github.com/skeg-project/skeg/pkg/resources"
)

const fetchRetry = 10 * time.Second

// Resolver returns the function with which the process executor finds a pod's program.
func Resolver(copies *selfcopy.Copies, epoch statedir.Epoch, log *zap.Logger) func(context.Context, *corev1.Pod) (string, error) {
	return func(ctx context.Context, pod *corev1.Pod) (string, error) {
		command := pod.Spec.Containers[0].Command[0]
		if pod.Name == string(config.ComponentEtcd) {
			if err := epoch.CheckEtcdData(); err != nil {
				return "", err
			}
		}
		if build, linked := pod.Annotations[staticpod.BuildAnnotation]; linked {
			return copies.Path(build, command)
		}
		version, err := config.ParseVersion(pod.Annotations[staticpod.VersionAnnotation])
		if err != nil {
			return "", err
		}
		dir, err := binaries.Dir(ctx, version, func(message string) { log.Info(message) })
		return filepath.Join(dir, command), err
	}
}

// Fetcher gets the binaries of the newest revision, and of the minors still to come, before any is needed.
func Fetcher() reconcile.Controller {
	return reconcile.Controller{
		ID:     "controlplane.Fetcher",
		Reads:  []reconcile.Kind{reconcile.Of[unlisted.Known]()},
		Writes: []reconcile.Kind{reconcile.Of[unlisted.Fetch]()},
		Body: reconcile.Loop(func(ctx context.Context, rt reconcile.Runtime) (again time.Duration, err error) {
			known, ok := reconcile.Current[unlisted.Known](ctx, rt)
			if !ok || !known.Head.Config.Rollout.PrePull {
				return 0, nil
			}
			fetch := store.Fetch{Versions: rollout.Versions(known.Head)}
			for _, version := range fetch.Versions {
				if _, err := binaries.Dir(ctx, version, func(message string) { rt.Log.Info(message) }); err != nil {
					fetch.Revision, fetch.Error, again = known.Head.Number, err.Error(), fetchRetry
					break
				}
			}
			return again, errors.Join(ctx.Err(), reconcile.Put(ctx, rt, resources.Current, unlisted.Fetch{Fetch: fetch}))
		}),
	}
}

// Sweeper deletes the copies of skegd that no component runs from or could return to.
func Sweeper(copies *selfcopy.Copies) reconcile.Controller {
	var retained []string
	return reconcile.Controller{
		ID:    "controlplane.Sweeper",
		Reads: []reconcile.Kind{reconcile.Of[unlisted.Probation]()},
		Body: reconcile.Loop(func(ctx context.Context, rt reconcile.Runtime) (time.Duration, error) {
			var builds []string
			for _, name := range plan.Components {
				record, _ := reconcile.Get[unlisted.Probation](ctx, rt, name)
				if !record.Proven {
					return 0, nil
				}
				builds = append(builds, record.Current.Pod.Pod.Annotations[staticpod.BuildAnnotation])
			}
			if slices.Equal(builds, retained) {
				return 0, nil
			}
			retained = builds
			return 0, copies.Retain(builds)
		}),
	}
}
