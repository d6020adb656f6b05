// Package rotation does the leader's work in a rotation of keys, apart from the restarts. It finishes a phase, and finds what still
// depends on the old keys. It touches Kubernetes, etcd, the store, other daemons and kubelets.
package rotation

import (
	"context"
	"crypto/x509"
	"errors"
	"fmt"
	"net/netip"
	"sync"
	"time"

	"k8s.io/client-go/rest"

	"github.com/skeg-project/skeg/internal/cluster/peerpb"
	"github.com/skeg-project/skeg/internal/cluster/store"
	"github.com/skeg-project/skeg/internal/etcd/admin"
	"github.com/skeg-project/skeg/internal/k8s/client"
	"github.com/skeg-project/skeg/internal/k8s/rewrite"
	"github.com/skeg-project/skeg/internal/model/records"
	"github.com/skeg-project/skeg/internal/pki/pki"
	"github.com/skeg-project/skeg/pkg/config"
)

// Nodes asks the cluster's nodes.
type Nodes interface {
	KeyFetches(context.Context, records.Member, time.Time) (*peerpb.KeyFetchesResponse, error)
	KubeletCertificate(context.Context, netip.Addr, config.JSON) (*x509.Certificate, error)
}

// Work has the connections that the leader's tasks need.
type Work struct {
	// Node is this node's name. Keys returns the keys that are in force on it.
	Node  string
	Keys  func() pki.Keys
	Store *store.Store
	Etcd  admin.Client
	Nodes Nodes

	kubernetes *client.API
	rewriter   *rewrite.Client
	// purged has a purge for each etcd member that this daemon has purged, so that a retry does not pause the member again.
	purged sync.Map
}

// Connect gives the work its clients of Kubernetes. It sends no request.
func (w *Work) Connect(kubernetes *rest.Config) (err error) {
	if w.kubernetes, err = client.New(kubernetes, "skeg-rotation"); err == nil {
		w.rewriter, err = rewrite.New(kubernetes, rewrite.Pace{})
	}
	return err
}

// Finish does what must follow the restarts of the phases Sign and Retire. It is safe to repeat.
func (w *Work) Finish(ctx context.Context, state *records.ClusterState, fence *store.Fence) error {
	r, keys := state.Head.Rotation, w.Keys()
	if keys.Rotation == nil || keys.Rotation.Since != r.Since {
		return fmt.Errorf("%s has not taken up this phase's keys", w.Node)
	}
	switch {
	case r.Phase == pki.PhaseSign && r.Replaces(pki.ScopeEncryptionKey):
		if err := w.RewriteSecrets(ctx, keys.Sets[1].Roots, ownEncryption(state)); err != nil {
			return err
		}
		return fence.Reseal(ctx)
	case r.Phase == pki.PhaseRetire:
		return errors.Join(w.distrustOldCAs(ctx, r), w.endBootstrapTokens(ctx, r), w.purgeEtcd(ctx, r))
	default:
		return nil
	}
}
