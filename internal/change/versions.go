package change

import (
	"github.com/skeg-project/skeg/internal/kube"
	"github.com/skeg-project/skeg/internal/rollout"
	"github.com/skeg-project/skeg/internal/store"
	"github.com/skeg-project/skeg/pkg/config"
)

// route checks a change of version. If that skips a minor, next gets the first one on the way, and the rest for later.
func (d *Drafter) route(view *store.View, next *store.Revision, edit Edit) ([]config.Version, error) {
	target, running := next.Config.Kubernetes.Version, view.Baseline.Version
	if target == view.Head.Config.Kubernetes.Version {
		return nil, nil
	}
	if err := kube.Supported(target); err != nil {
		return nil, &Refusal{err.Error()}
	}
	if !rollout.CanReturn(view, target) {
		return nil, refuse("cannot downgrade to %s: the API servers already write %s's formats; "+
			"only `skegctl etcd restore` with a snapshot from before goes back", target, view.Floor)
	}
	if _, rollback := edit.(Rollback); !rollback && target.Compare(running) < 0 {
		return nil, refuse("cannot downgrade from %s to %s; within one minor, `skegctl rollback` returns to a revision that ran it", running, target)
	}
	route := rollout.Route(view, target, d.AtHand())
	if len(route) == 1 {
		next.Then = nil
		return route, nil
	}
	return route, rollout.SetVersion(next, route)
}
