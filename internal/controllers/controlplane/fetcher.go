package controlplane

import (
	"context"
	"errors"
	"fmt"
	"reflect"
	"slices"
	"time"

	"github.com/skeg-project/skeg/internal/addons/builtin"
	"github.com/skeg-project/skeg/internal/cluster/rollout"
	"github.com/skeg-project/skeg/internal/controllers/reconcile"
	"github.com/skeg-project/skeg/internal/controllers/unlisted"
	"github.com/skeg-project/skeg/internal/model/records"
	"github.com/skeg-project/skeg/internal/node/binaries"
	"github.com/skeg-project/skeg/internal/node/cri"
	"github.com/skeg-project/skeg/pkg/config"
	"github.com/skeg-project/skeg/pkg/resources"
)

const fetchRetry = 10 * time.Second

// Fetcher downloads binaries and images before a rollout needs them: those of the newest revision, and those of the minor
// versions that an upgrade has yet to pass through. pull is called only on a node with a kubelet.
func Fetcher(self records.Member, pull func(ctx context.Context, image string) error) reconcile.Controller {
	var fetched rollout.Needs
	return reconcile.Controller{
		ID:             "controlplane.Fetcher",
		Reads:          []reconcile.Kind{reconcile.Of[unlisted.CachedState](), reconcile.Of[resources.NodeConfigSpec]()},
		Writes:         []reconcile.Kind{reconcile.Of[unlisted.Fetch]()},
		ReadsExternal:  []reconcile.External{reconcile.Downloads},
		WritesExternal: []reconcile.External{reconcile.Disk, reconcile.Machine},
		Body: reconcile.Loop(func(ctx context.Context, rt reconcile.Runtime) (again time.Duration, err error) {
			cached, haveCluster := reconcile.Current[unlisted.CachedState](ctx, rt)
			node, haveNode := reconcile.Current[resources.NodeConfigSpec](ctx, rt)
			if !haveCluster || !haveNode {
				return 0, nil
			}
			needs, id := rollout.Prefetch(cached.Head, self, node.Config.Overrides)
			if id == "" {
				return 0, nil
			}
			before, _ := reconcile.Current[unlisted.Fetch](ctx, rt)
			result := records.Fetch{Needs: id}
			if before.Needs == result.Needs && before.Error == "" && reflect.DeepEqual(needs, fetched) {
				return 0, nil
			}
			pulled, err := fetch(ctx, needs, pull, func(message string) { rt.Log.Info(message) })
			result.FlatDNSImage = slices.Contains(pulled, builtin.FlatDNSImage(&cached.Head.Config))
			switch {
			case errors.Is(err, cri.ErrCannotPull):
				result.Notice = "images are not pulled ahead of a rollout: " + err.Error()
				rt.Log.Warn(result.Notice)
			case err != nil:
				result.Revision, result.Error, again = cached.Head.Number, err.Error(), fetchRetry
			}
			fetched = needs
			return again, errors.Join(ctx.Err(), reconcile.Put(ctx, rt, resources.Current, unlisted.Fetch{Fetch: result}))
		}),
	}
}

// fetch returns the images that it has pulled, even if a later pull fails.
func fetch(ctx context.Context, needs rollout.Needs, pull func(context.Context, string) error, progress binaries.Progress) (pulled []string, _ error) {
	for _, version := range needs.Servers {
		if _, err := binaries.Dir(ctx, version, progress); err != nil {
			return nil, err
		}
	}
	if !needs.Etcd.IsZero() {
		if _, err := binaries.Path(ctx, needs.Etcd, string(config.ComponentEtcd), progress); err != nil {
			return nil, err
		}
	}
	for _, version := range needs.Kubelets {
		if _, err := binaries.Path(ctx, version, string(config.ComponentKubelet), progress); err != nil {
			return nil, err
		}
	}
	for _, image := range needs.Images {
		err := pull(ctx, image)
		if fallback := needs.Fallbacks[image]; err != nil && fallback != "" && !errors.Is(err, cri.ErrCannotPull) {
			first := err
			if image, err = fallback, pull(ctx, fallback); err != nil {
				err = fmt.Errorf("%w; %w", first, err)
			}
		}
		if err != nil {
			return pulled, err
		}
		pulled = append(pulled, image)
	}
	return pulled, nil
}
