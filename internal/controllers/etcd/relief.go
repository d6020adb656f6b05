package etcd

import (
	"context"
	"time"

	"go.uber.org/zap"

	"github.com/skeg-project/skeg/internal/controllers/reconcile"
	"github.com/skeg-project/skeg/internal/controllers/unlisted"
	"github.com/skeg-project/skeg/internal/etcdadmin"
)

const reliefEvery = 30 * time.Second

// Relief defragments this node's own member if it is over its quota. Upkeep cannot be relied on for that:
// such an etcd grants no lease, so nobody can take a lock. It looks only while the node is out of touch.
func Relief(admin etcdadmin.Admin, node string) reconcile.Controller {
	looked := time.Now()
	return reconcile.Controller{
		ID:    "etcd.Relief",
		Reads: []reconcile.Kind{reconcile.Of[unlisted.Link]()},
		Body: reconcile.Loop(func(ctx context.Context, rt reconcile.Runtime) (time.Duration, error) {
			if link, _ := reconcile.Current[unlisted.Link](ctx, rt); link.Up {
				return 0, nil
			}
			if time.Since(looked) < reliefEvery {
				return reliefEvery, nil
			}
			looked = time.Now()
			return reliefEvery, relieve(ctx, admin, node, rt.Log)
		}),
	}
}

func relieve(ctx context.Context, admin etcdadmin.Admin, node string, log *zap.Logger) error {
	ctx, cancel := context.WithTimeout(ctx, defragTimeout)
	defer cancel()
	members, _ := admin.Members(ctx) // an etcd that does not answer is not this controller's to report
	for _, member := range members {
		if member.Name == node && len(member.Alarms) > 0 && member.WorthDefragmenting() {
			log.Warn("defragmenting, to lift an alarm")
			return admin.Defragment(ctx, member)
		}
	}
	return nil
}
