// Package kubelet connects kubelets to Kubernetes: it looks after their credentials, mirror pods and Node objects.
// The kubelet itself is a component like any other, run by package controlplane.
//
// The package touches the Kubernetes API, skeg's keys in etcd, the node's PKI directory and other daemons.
package kubelet

import (
	"context"
	"time"

	"github.com/skeg-project/skeg/internal/controllers/reconcile"
	"github.com/skeg-project/skeg/internal/controllers/unlisted"
	"github.com/skeg-project/skeg/internal/k8s/csr"
	"github.com/skeg-project/skeg/internal/model/records"
	"github.com/skeg-project/skeg/internal/pki/pki"
	"github.com/skeg-project/skeg/pkg/resources"
)

const (
	// tokenMargin is how long before its expiry a token is replaced.
	tokenMargin = 5 * time.Minute
	// The kubelet's certificate is checked often only until it has been issued.
	awaitedCheck, settledCheck = time.Second, time.Minute
)

// TokenSource asks one of the members for a bootstrap token.
type TokenSource func(context.Context, map[string]records.Member) (token string, expires time.Time, err error)

// Bootstrap keeps a bootstrap token on a worker's disk for as long as its kubelet has no valid certificate.
// That is the case after the worker joins, and after a certificate has expired.
func Bootstrap(dir pki.Worker, ask TokenSource) reconcile.Controller {
	var expires time.Time
	var phase int64
	return reconcile.Controller{
		ID:             "kubelet.Bootstrap",
		Reads:          []reconcile.Kind{reconcile.Of[unlisted.CachedState](), reconcile.Of[unlisted.EtcdConnection]()},
		Writes:         []reconcile.Kind{reconcile.Of[unlisted.KubeletCredential]()},
		ReadsExternal:  []reconcile.External{reconcile.Disk, reconcile.Peers},
		WritesExternal: []reconcile.External{reconcile.Disk},
		Body: reconcile.Loop(func(ctx context.Context, rt reconcile.Runtime) (again time.Duration, err error) {
			cached, _ := reconcile.Current[unlisted.CachedState](ctx, rt)
			connection, _ := reconcile.Current[unlisted.EtcdConnection](ctx, rt)
			if cached.Head != nil && cached.Head.Rotation != nil && cached.Head.Rotation.Since != phase {
				phase, expires = cached.Head.Rotation.Since, time.Time{} // a rotation deletes the tokens
			}
			var token string
			switch {
			case csr.HasValidCertificate(pki.KubeletDir.Path(dir.Dir), time.Now()):
				again, expires = settledCheck, time.Time{}
			case time.Until(expires) > tokenMargin || !connection.Up:
				return awaitedCheck, nil
			default:
				again = awaitedCheck
				if token, expires, err = ask(ctx, cached.Members); err != nil {
					return 0, err
				}
			}
			if err := dir.SetBootstrapToken(token); err != nil {
				expires = time.Time{}
				return 0, err
			}
			return again, reconcile.Put(ctx, rt, resources.Current, unlisted.KubeletCredential{})
		}),
	}
}
