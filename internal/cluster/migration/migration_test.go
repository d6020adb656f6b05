package migration_test

import (
	"context"
	"fmt"
	"maps"
	"net"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	pb "go.etcd.io/etcd/api/v3/etcdserverpb"
	clientv3 "go.etcd.io/etcd/client/v3"
	"google.golang.org/grpc"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/dynamic"

	"github.com/skeg-project/skeg/internal/cluster/migration"
	"github.com/skeg-project/skeg/internal/etcd/admin"
	"github.com/skeg-project/skeg/internal/etcd/registry"
	"github.com/skeg-project/skeg/internal/model/records"
	"github.com/skeg-project/skeg/internal/testing/kubetest"
	"github.com/skeg-project/skeg/pkg/config"
)

var definitions = schema.GroupVersionResource{Group: "apiextensions.k8s.io", Version: "v1", Resource: "customresourcedefinitions"}

type cluster struct {
	*testing.T
	migration.Migrator
	api *dynamic.DynamicClient
}

func (c cluster) run(from records.Rewrite) records.Rewrite {
	run, err := c.Migrator.Run(c.Context(), &config.Cluster{}, from, func(records.Rewrite) {})
	require.NoError(c, err)
	return run
}

// stored counts the objects below a key by their version.
func (c cluster) stored(prefix string) map[string]int {
	counts := map[string]int{}
	require.NoError(c, registry.Scan(c.Context(), c.Etcd.Client, prefix, clientv3.GetPrefixRangeEnd(prefix), func(page []registry.Object) error {
		for _, object := range page {
			counts[object.APIVersion]++
		}
		return nil
	}))
	return counts
}

// define creates a custom resource with objects in v1, and then makes v2 its storage version.
func (c cluster) define(plural string, count int) dynamic.ResourceInterface {
	const schemas = `"served": true, "schema": {"openAPIV3Schema": {"type": "object", "x-kubernetes-preserve-unknown-fields": true}}`
	kubetest.Create(c.T, c.Kubernetes, "/apis/apiextensions.k8s.io/v1/customresourcedefinitions", fmt.Sprintf(`{
		"metadata": {"name": "%[1]s.example.com"}, "spec": {"group": "example.com", "scope": "Namespaced", "names": {"plural": %[1]q, "kind": "K%[1]s"},
		"versions": [{"name": "v1", "storage": true, %[2]s}, {"name": "v2", "storage": false, %[2]s}]}}`, plural, schemas))
	objects := c.api.Resource(schema.GroupVersionResource{Group: "example.com", Version: "v1", Resource: plural}).Namespace("default")
	for n := range count {
		require.EventuallyWithT(c, func(t *assert.CollectT) {
			_, err := objects.Create(c.Context(), &unstructured.Unstructured{Object: map[string]any{
				"apiVersion": "example.com/v1", "kind": "K" + plural, "metadata": map[string]any{"name": fmt.Sprintf("o%02d", n)},
				"unknown": map[string]any{"large": int64(1<<62 + 1), "null": nil},
			}}, metav1.CreateOptions{})
			assert.NoError(t, err)
		}, time.Minute, time.Millisecond)
	}
	c.redefine(plural, `[{"op": "add", "path": "/spec/versions/0/storage", "value": false}, {"op": "add", "path": "/spec/versions/1/storage", "value": true}]`)
	return objects
}

func (c cluster) redefine(plural, patch string) {
	_, err := c.api.Resource(definitions).Patch(c.Context(), plural+".example.com", types.JSONPatchType, []byte(patch), metav1.PatchOptions{})
	require.NoError(c, err)
}

func (c cluster) storedVersions(plural string) []string {
	definition, err := c.api.Resource(definitions).Get(c.Context(), plural+".example.com", metav1.GetOptions{})
	require.NoError(c, err)
	versions, _, _ := unstructured.NestedStringSlice(definition.Object, "status", "storedVersions")
	return versions
}

func (c cluster) list(objects dynamic.ResourceInterface) []unstructured.Unstructured {
	list, err := objects.List(c.Context(), metav1.ListOptions{})
	require.NoError(c, err)
	for _, item := range list.Items {
		item.SetResourceVersion("")
	}
	return list.Items
}

// withQuota dials a member that reports this quota.
func withQuota(member *clientv3.Client, quota int64) admin.Dial {
	report := func(ctx context.Context, method string, request, reply any, conn *grpc.ClientConn, invoke grpc.UnaryInvoker, options ...grpc.CallOption) error {
		err := invoke(ctx, method, request, reply, conn, options...)
		if status, ok := reply.(*pb.StatusResponse); ok {
			status.DbSizeQuota = quota
		}
		return err
	}
	return func(string) (*clientv3.Client, error) {
		return clientv3.New(clientv3.Config{Endpoints: member.Endpoints(), DialOptions: []grpc.DialOption{grpc.WithChainUnaryInterceptor(report)}})
	}
}

func TestMigration(t *testing.T) {
	server, err := kubetest.NewServer(t.Context())
	require.NoError(t, err)
	t.Cleanup(server.Close)
	migrator := migration.Migrator{Kubernetes: server.REST, Etcd: admin.Client{Client: server.Etcd(t)}}
	migrator.Etcd.Dial = withQuota(migrator.Etcd.Client, 8<<30)
	step := func(name string, do func(t *testing.T, c cluster)) {
		t.Run(name, func(t *testing.T) { do(t, cluster{t, migrator, dynamic.NewForConfigOrDie(server.REST)}) })
	}
	step("current objects need nothing", func(t *testing.T, c cluster) {
		run := c.run(records.Rewrite{})
		assert.Zero(t, run.Rewritten)
		assert.Empty(t, run.Left)
	})
	step("built-in objects of old versions are found wherever they are stored", builtinObjects)
	step("a resource in another etcd is rewritten whole", func(t *testing.T, c cluster) {
		var elsewhere config.Cluster
		elsewhere.APIServer.ExtraArgs = map[string]config.Arg{"etcd-servers-overrides": {"/events#https://a,scheduling.k8s.io/priorityclasses#https://b"}}
		run, err := c.Migrator.Run(t.Context(), &elsewhere, records.Rewrite{}, func(records.Rewrite) {})
		require.NoError(t, err)
		assert.Equal(t, c.stored("/registry/priorityclasses/")["scheduling.k8s.io/v1"], run.Rewritten)
	})
	step("custom resources", customResources)
}

func builtinObjects(t *testing.T, c cluster) {
	old := map[string]string{
		"/registry/servicecidrs/extra":                     `"apiVersion": "networking.k8s.io/v1beta1", "kind": "ServiceCIDR", "spec": {"cidrs": ["10.200.0.0/24"]}`,
		"/registry/ingress/default/extra":                  `"apiVersion": "networking.k8s.io/v1beta1", "kind": "Ingress", "spec": {"backend": {"serviceName": "a", "servicePort": 80}}`,
		"/registry/horizontalpodautoscalers/default/extra": `"apiVersion": "autoscaling/v1", "kind": "HorizontalPodAutoscaler", "spec": {"maxReplicas": 2, "scaleTargetRef": {"apiVersion": "apps/v1", "kind": "Deployment", "name": "a"}}`,
	}
	for key, fields := range old {
		namespace := ""
		if strings.Contains(key, "/default/") {
			namespace = "default"
		}
		_, err := c.Etcd.Client.Put(t.Context(), key, fmt.Sprintf(`{%s, "metadata": {"name": "extra", "namespace": %q, "uid": "1", "creationTimestamp": "2020-01-01T00:00:00Z"}}`, fields, namespace))
		require.NoError(t, err)
	}
	findings, err := c.Unreadable(t.Context(), &config.Cluster{}, 35)
	require.NoError(t, err)
	assert.Empty(t, findings)
	findings, err = c.Unreadable(t.Context(), &config.Cluster{}, 37)
	require.NoError(t, err)
	require.Len(t, findings, 1)
	assert.Equal(t, "servicecidrs.networking.k8s.io extra, stored as networking.k8s.io/v1beta1", findings[0].Subject)

	full := c.Migrator
	full.Etcd.Dial = withQuota(c.Etcd.Client, 1<<20)
	run, err := full.Run(t.Context(), &config.Cluster{}, records.Rewrite{}, func(records.Rewrite) {})
	require.ErrorContains(t, err, "leaves no room")

	run = c.run(run)
	assert.Empty(t, run.Left)
	assert.Equal(t, len(old), run.Rewritten)
	for key := range old {
		assert.Subset(t, []string{"networking.k8s.io/v1", "autoscaling/v2"}, slices.Collect(maps.Keys(c.stored(key))), key)
	}
	findings, err = c.Unreadable(t.Context(), &config.Cluster{}, 37)
	require.NoError(t, err)
	assert.Empty(t, findings)
}

func customResources(t *testing.T, c cluster) {
	kubetest.Freeze(t, c.Kubernetes, schema.GroupResource{Group: "example.com", Resource: "frozen"}, "o01")
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	require.NoError(t, err)
	defer listener.Close()
	go func() { // a webhook that is down
		for connection, err := listener.Accept(); err == nil; connection, err = listener.Accept() {
			_ = connection.Close()
		}
	}()
	c.define("converted", 7)
	c.redefine("converted", fmt.Sprintf(`[{"op": "add", "path": "/spec/conversion", "value":
		{"strategy": "Webhook", "webhook": {"conversionReviewVersions": ["v1"], "clientConfig": {"url": "https://%s"}}}}]`, listener.Addr()))
	frozen, plain := c.define("frozen", 3), c.define("plain", 40)
	before := c.list(plain)
	require.Eventually(t, func() bool {
		_, err := frozen.Patch(t.Context(), "o01", types.MergePatchType, []byte("{}"), metav1.PatchOptions{DryRun: []string{metav1.DryRunAll}})
		return err != nil
	}, time.Minute, 50*time.Millisecond)

	// The first run ends after one page of the last resource.
	var checkpoint records.Rewrite
	ctx, crash := context.WithCancel(t.Context())
	defer crash()
	_, err = c.Migrator.Run(ctx, &config.Cluster{}, records.Rewrite{}, func(run records.Rewrite) {
		if checkpoint = run; run.Resource == "plain.example.com" {
			crash()
		}
	})
	require.Error(t, err)
	assert.Len(t, c.stored("/registry/example.com/plain/"), 2)
	assert.Equal(t, []string{"v1", "v2"}, c.storedVersions("plain"))

	run := c.run(checkpoint)
	assert.Equal(t, 2+40, run.Rewritten)
	assert.Equal(t, map[string]int{"example.com/v2": 40}, c.stored("/registry/example.com/plain/"))
	assert.Equal(t, before, c.list(plain), "fields and field managers stay")
	assert.Equal(t, []string{"v2"}, c.storedVersions("plain"))

	require.Len(t, run.Left, 2)
	assert.Equal(t, "converted.example.com default/o00, default/o01, default/o02, default/o03, default/o04 and 2 more, stored as example.com/v1", run.Left[0].String())
	assert.Contains(t, run.Left[0].Reason, "conversion webhook")
	assert.Equal(t, "frozen.example.com default/o01, stored as example.com/v1", run.Left[1].String())
	assert.Contains(t, run.Left[1].Reason, "it is frozen")
	assert.Equal(t, []string{"v1", "v2"}, c.storedVersions("converted"))
	assert.Equal(t, []string{"v1", "v2"}, c.storedVersions("frozen"))

	c.Sealed = true
	assert.Equal(t, run.Left[1:], c.run(records.Rewrite{}).Left, "a sealed copy cannot reach a conversion webhook")
}
