package main

import (
	"context"
	"errors"
	"fmt"
	"time"

	clientv3 "go.etcd.io/etcd/client/v3"
	"go.uber.org/zap"
	"golang.org/x/sync/errgroup"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/serializer"
	"k8s.io/client-go/rest"

	"github.com/skeg-project/skeg/internal/cluster/rotation"
	"github.com/skeg-project/skeg/internal/etcd/admin"
	"github.com/skeg-project/skeg/internal/pki/pki"
	"github.com/skeg-project/skeg/internal/testing/kubetest"
)

const (
	rewrittenSecrets, secretSize = 10_000, 1024
	// parallelUpdates is also how many Secrets skeg rewrites at once.
	parallelUpdates = 16
)

func benchSecrets(ctx context.Context, o *options) (table, error) {
	server, err := kubetest.NewServer(ctx)
	if err != nil {
		return table{}, err
	}
	defer server.Close()
	etcd, err := clientv3.New(clientv3.Config{Endpoints: []string{server.EtcdAddress()}, Logger: zap.NewNop()})
	if err != nil {
		return table{}, err
	}
	defer etcd.Close()
	work := &rotation.Work{Etcd: admin.Client{Client: etcd}}
	bare, bareErr := newBareSecrets(server.REST)
	roots, rootsErr := pki.NewRoots(time.Now())
	if err := errors.Join(bareErr, rootsErr, work.Connect(server.REST)); err != nil {
		return table{}, err
	}
	if err := server.EncryptSecrets(ctx, roots); err != nil {
		return table{}, err
	}
	if err := bare.create(ctx); err != nil {
		return table{}, err
	}

	side := func(took *samples, rewrite func(old pki.Roots) error) func() error {
		return func() error {
			old := roots
			next, err := pki.KeySet{Roots: old}.Replace(pki.ScopeEncryptionKey, 0, time.Now())
			if roots = next.Roots; err == nil {
				err = server.EncryptSecrets(ctx, roots, old)
			}
			if err == nil {
				_, err = bare.list(ctx) // the API server fills its cache meanwhile
			}
			if err != nil {
				return err
			}
			began := time.Now()
			err = rewrite(old)
			took.since(began)
			return errors.Join(err, checkEncrypted(ctx, etcd, roots))
		}
	}
	var skeg, peer samples
	err = alternate(ctx, o.runsOr(slowRuns),
		side(&skeg, func(old pki.Roots) error { return work.RewriteSecrets(ctx, old, false) }),
		side(&peer, func(pki.Roots) error { return bare.update(ctx) }))
	if err != nil {
		return table{}, err
	}
	return table{
		rows: []row{within("Rewrite and check in etcd, against a list and parallel updates", skeg.median(), peer.median(), 1.5)},
		note: fmt.Sprintf("Each Secret has %d bytes, and both sides write %d at once. skeg's side is called in this process, as skegd calls it.", secretSize, parallelUpdates),
	}, nil
}

func checkEncrypted(ctx context.Context, etcd *clientv3.Client, roots pki.Roots) error {
	stored, err := etcd.Get(ctx, "/registry/secrets/", clientv3.WithPrefix())
	if err != nil {
		return err
	}
	var current int
	for _, kv := range stored.Kvs {
		if prefix := roots.SecretsPrefix(); string(kv.Value[:len(prefix)]) == prefix {
			current++
		}
	}
	if current != rewrittenSecrets {
		return fmt.Errorf("%d Secrets are under the new key, not %d", current, rewrittenSecrets)
	}
	return nil
}

// bareSecrets is client-go with protobuf and no rate limit.
type bareSecrets struct{ client *rest.RESTClient }

func newBareSecrets(server *rest.Config) (b bareSecrets, err error) {
	scheme, config := runtime.NewScheme(), rest.CopyConfig(server)
	if err := corev1.AddToScheme(scheme); err != nil {
		return b, err
	}
	config.APIPath, config.GroupVersion, config.ContentType = "/api", &corev1.SchemeGroupVersion, runtime.ContentTypeProtobuf
	config.NegotiatedSerializer = serializer.NewCodecFactory(scheme).WithoutConversion()
	b.client, err = rest.RESTClientFor(config)
	return b, err
}

func (b bareSecrets) request(verb string) *rest.Request {
	return b.client.Verb(verb).Namespace(metav1.NamespaceDefault).Resource("secrets")
}

func (b bareSecrets) list(ctx context.Context) ([]corev1.Secret, error) {
	var list corev1.SecretList
	err := b.request("GET").Do(ctx).Into(&list)
	return list.Items, err
}

func (b bareSecrets) create(ctx context.Context) error {
	return inParallel(rewrittenSecrets, func(n int) error {
		secret := &corev1.Secret{ObjectMeta: metav1.ObjectMeta{Name: fmt.Sprint("s", n)}, Data: map[string][]byte{"key": make([]byte, secretSize)}}
		return b.request("POST").Body(secret).Do(ctx).Error()
	})
}

func (b bareSecrets) update(ctx context.Context) error {
	secrets, err := b.list(ctx)
	if err != nil {
		return err
	}
	return inParallel(len(secrets), func(n int) error { return b.request("PUT").Name(secrets[n].Name).Body(&secrets[n]).Do(ctx).Error() })
}

func inParallel(count int, do func(n int) error) error {
	var group errgroup.Group
	group.SetLimit(parallelUpdates)
	for n := range count {
		group.Go(func() error { return do(n) })
	}
	return group.Wait()
}
