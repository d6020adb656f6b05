package secrets

import (
	"context"
	"time"

	"github.com/skeg-project/skeg/internal/controllers/reconcile"
	"github.com/skeg-project/skeg/internal/controllers/unlisted"
	"github.com/skeg-project/skeg/internal/model/records"
	"github.com/skeg-project/skeg/internal/node/keyring"
	"github.com/skeg-project/skeg/internal/node/statedir"
	"github.com/skeg-project/skeg/internal/pki/pki"
	"github.com/skeg-project/skeg/pkg/config"
)

// moveRecheck is how long a worker that has moved waits for the cluster to record its new address, before it asks again.
const moveRecheck = 10 * time.Second

// WorkerDirectory returns a worker's PKI directory, without its Keys.
func WorkerDirectory(dir string, seed statedir.Seed, node *config.Node) pki.Worker {
	return pki.Worker{Dir: dir, Key: seed.WorkerKey, Node: identity(seed, node)}
}

// WorkerPKI does the work of PKI on a worker. A worker has no CA key, so it asks a control-plane node for its certificates.
// That request is also how a worker tells the cluster of a new address.
func WorkerPKI(dir pki.Worker, ring *keyring.Keyring, renew func(context.Context, map[string]records.Member) (pki.WorkerCertificates, error)) reconcile.Controller {
	return reconcile.Controller{
		ID:             "secrets.WorkerPKI",
		Reads:          []reconcile.Kind{reconcile.Of[unlisted.CachedState]()},
		Writes:         outputs,
		ReadsExternal:  []reconcile.External{reconcile.Disk, reconcile.Peers},
		WritesExternal: []reconcile.External{reconcile.Disk, reconcile.Peers},
		Body: reconcile.Loop(func(ctx context.Context, rt reconcile.Runtime) (time.Duration, error) {
			cached, ok := reconcile.Current[unlisted.CachedState](ctx, rt)
			if !ok {
				return 0, nil
			}
			var err error
			if dir.Keys, err = ring.Follow(cached.Head); err != nil {
				return 0, fail(ctx, rt, err)
			}
			lifetime, now := pki.Lifetime(&cached.Head.Config), time.Now()
			leaves, renewAt, err := dir.Ensure(pki.WorkerCertificates{}, lifetime, now)
			if err != nil {
				return 0, fail(ctx, rt, err)
			}
			// The cluster may have another address for the worker even though its certificate is right.
			// That happens after a restore, and after a move that was undone.
			self, listed := cached.Members[dir.Node.Name]
			addressDiffers := listed && self.Address != dir.Node.Address
			if renewAt.After(now) && !addressDiffers {
				return untilRenewal(renewAt), publish(ctx, rt, dir.Keys, leaves, cached.Head.Number)
			}
			fresh, err := renew(ctx, cached.Members)
			if err == nil {
				leaves, renewAt, err = dir.Ensure(fresh, lifetime, time.Now())
			}
			if err != nil {
				return 0, fail(ctx, rt, err)
			}
			if !renewAt.After(time.Now()) { // another CA has signed them, so the phase is not confirmed yet
				return untilRenewal(renewAt), nil
			}
			if addressDiffers {
				renewAt = now.Add(moveRecheck)
			}
			return untilRenewal(renewAt), publish(ctx, rt, dir.Keys, leaves, cached.Head.Number)
		}),
	}
}
