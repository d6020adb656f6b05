package controlplane

import (
	"context"
	"errors"
	"reflect"
	"time"

	"github.com/skeg-project/skeg/internal/binaries"
	"github.com/skeg-project/skeg/internal/controllers/reconcile"
	"github.com/skeg-project/skeg/internal/controllers/unlisted"
	"github.com/skeg-project/skeg/internal/cri"
	"github.com/skeg-project/skeg/internal/rollout"
	"github.com/skeg-project/skeg/internal/store"
	"github.com/skeg-project/skeg/pkg/config"
	"github.com/skeg-project/skeg/pkg/resources"
)

const fetchRetry = 10 * time.Second

// Fetcher gets the binaries and images of the newest revision, and of the minors still to come, before any is needed.
// pull is only called on a node with a kubelet.
func Fetcher(self store.Member, pull func(ctx context.Context, image string) error) reconcile.Controller {
	var fetched rollout.Needs
	return reconcile.Controller{
		ID:     "controlplane.Fetcher",
		Reads:  []reconcile.Kind{reconcile.Of[unlisted.Known](), reconcile.Of[resources.NodeConfigSpec]()},
		Writes: []reconcile.Kind{reconcile.Of[unlisted.Fetch]()},
		Body: reconcile.Loop(func(ctx context.Context, rt reconcile.Runtime) (again time.Duration, err error) {
			known, haveCluster := reconcile.Current[unlisted.Known](ctx, rt)
			node, haveNode := reconcile.Current[resources.NodeConfigSpec](ctx, rt)
			if !haveCluster || !haveNode || !known.Head.Config.Rollout.PrePull {
				return 0, nil
			}
			needs := rollout.NeedsOf(known.Head, self, node.Config.Overrides)
			before, _ := reconcile.Current[unlisted.Fetch](ctx, rt)
			result := store.Fetch{Needs: rollout.NeedsHash(known.Head, self)}
			if before.Needs == result.Needs && before.Error == "" && reflect.DeepEqual(needs, fetched) {
				return 0, nil
			}
			switch err := fetch(ctx, needs, pull, func(message string) { rt.Log.Info(message) }); {
			case errors.Is(err, cri.ErrCannotPull):
				result.Notice = "images are not pulled ahead of a rollout: " + err.Error()
				rt.Log.Warn(result.Notice)
			case err != nil:
				result.Revision, result.Error, again = known.Head.Number, err.Error(), fetchRetry
			}
			fetched = needs
			return again, errors.Join(ctx.Err(), reconcile.Put(ctx, rt, resources.Current, unlisted.Fetch{Fetch: result}))
		}),
	}
}

func fetch(ctx context.Context, needs rollout.Needs, pull func(context.Context, string) error, progress binaries.Progress) error {
	for _, version := range needs.Servers {
		if _, err := binaries.Dir(ctx, version, progress); err != nil {
			return err
		}
	}
	for _, version := range needs.Kubelets {
		if _, err := binaries.Path(ctx, version, string(config.ComponentKubelet), progress); err != nil {
			return err
		}
	}
	for _, image := range needs.Images {
		if err := pull(ctx, image); err != nil {
			return err
		}
	}
	return nil
}
