package secrets

import (
	"context"
	"crypto"
	"errors"
	"time"

	"github.com/skeg-project/skeg/internal/controllers/reconcile"
	"github.com/skeg-project/skeg/internal/controllers/unlisted"
	"github.com/skeg-project/skeg/internal/model/records"
	"github.com/skeg-project/skeg/internal/node/keyring"
	"github.com/skeg-project/skeg/internal/node/statedir"
	"github.com/skeg-project/skeg/internal/pki/pki"
	"github.com/skeg-project/skeg/pkg/config"
)

// askAgain is how long a worker waits for the cluster to record its new address, or to accept its new certificate, before it asks again.
const askAgain = 10 * time.Second

// Issuer asks one of the members for a worker's certificates.
type Issuer interface {
	Renew(context.Context, map[string]records.Member) (pki.WorkerCertificates, error)
	SignKubelet(context.Context, map[string]records.Member, pki.KubeletPair, crypto.PublicKey) (string, error)
}

// WorkerDirectory returns a worker's PKI directory, without its Keys.
func WorkerDirectory(dir string, seed statedir.Seed, node *config.Node) pki.Worker {
	return pki.Worker{Dir: dir, Key: seed.WorkerKey, Node: identity(seed, node)}
}

// WorkerPKI does the work of PKI on a worker. A worker has no CA key, so it asks a control-plane node for its certificates.
// That request is also how a worker tells the cluster of a new address, and how it comes back after it has missed a rotation.
func WorkerPKI(dir pki.Worker, ring *keyring.Keyring, issuer Issuer) reconcile.Controller {
	w := &worker{dir: dir, ring: ring, issuer: issuer}
	return reconcile.Controller{
		ID:             "secrets.WorkerPKI",
		Reads:          []reconcile.Kind{reconcile.Of[unlisted.CachedState](), reconcile.Of[unlisted.EtcdConnection]()},
		Writes:         outputs,
		ReadsExternal:  []reconcile.External{reconcile.Disk, reconcile.Peers},
		WritesExternal: []reconcile.External{reconcile.Disk, reconcile.Peers},
		Body: reconcile.Loop(func(ctx context.Context, rt reconcile.Runtime) (time.Duration, error) {
			cached, ok := reconcile.Current[unlisted.CachedState](ctx, rt)
			if !ok {
				return 0, nil
			}
			connection, _ := reconcile.Current[unlisted.EtcdConnection](ctx, rt)
			leaves, renewAt, err := w.ensure(ctx, cached.CachedState, connection.Refused)
			if err == nil {
				err = w.ensureKubelet(ctx, cached.Members)
			}
			switch {
			case errors.Is(err, pki.ErrOtherIssuer): // the phase is not confirmed yet
				return untilRenewal(time.Now()), nil
			case err != nil:
				return 0, fail(ctx, rt, err)
			}
			return untilRenewal(renewAt), publish(ctx, rt, w.dir.Keys, leaves, cached.Head.Number)
		}),
	}
}

type worker struct {
	dir    pki.Worker
	ring   *keyring.Keyring
	issuer Issuer

	renewed time.Time
	// kubeletPhase is the last phase of a rotation for which the kubelet has had its pairs.
	kubeletPhase int64
}

// ensure keeps the worker's own certificates. refused says that the control plane does not accept them.
func (w *worker) ensure(ctx context.Context, cached statedir.CachedState, refused bool) (leaves []pki.Leaf, renewAt time.Time, err error) {
	if w.dir.Keys, err = w.ring.Follow(cached.Head); err != nil {
		return nil, renewAt, err
	}
	lifetime, now := pki.Lifetime(&cached.Head.Config), time.Now()
	if leaves, renewAt, err = w.dir.Ensure(pki.WorkerCertificates{}, lifetime, now); err != nil {
		return nil, renewAt, err
	}
	// A certificate looks valid to a worker that does not know of its CA's retirement.
	if again := w.renewed.Add(askAgain); refused && again.Before(renewAt) {
		renewAt = again
	}
	// The cluster may have another address for the worker even though its certificate is right.
	// That happens after a restore, and after a move that was undone.
	self, listed := cached.Members[w.dir.Node.Name]
	addressDiffers := listed && self.Address != w.dir.Node.Address
	if renewAt.After(now) && !addressDiffers {
		return leaves, renewAt, nil
	}
	fresh, err := w.issuer.Renew(ctx, cached.Members)
	if err == nil {
		w.renewed = time.Now()
		leaves, renewAt, err = w.dir.Ensure(fresh, lifetime, w.renewed)
	}
	if err == nil && !renewAt.After(time.Now()) {
		err = pki.ErrOtherIssuer
	}
	if addressDiffers || refused {
		renewAt = now.Add(askAgain)
	}
	return leaves, renewAt, err
}

// ensureKubelet replaces the kubelet's pairs once for each phase, if their CA no longer signs.
func (w *worker) ensureKubelet(ctx context.Context, members map[string]records.Member) error {
	r := w.dir.Keys.Rotation
	if r == nil || r.Since == w.kubeletPhase {
		return nil
	}
	err := pki.ReplaceKubeletPairs(w.dir.Dir, w.dir.Keys.Signing().Kubernetes, func(pair pki.KubeletPair, key crypto.PublicKey) (string, error) {
		return w.issuer.SignKubelet(ctx, members, pair, key)
	})
	if err == nil {
		w.kubeletPhase = r.Since
	}
	return err
}
