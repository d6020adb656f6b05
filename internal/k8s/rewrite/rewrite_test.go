package rewrite_test

import (
	"errors"
	"fmt"
	"net/http"
	"net/http/httptest"
	"slices"
	"strconv"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/client-go/dynamic"
	"k8s.io/client-go/rest"

	"github.com/skeg-project/skeg/internal/k8s/rewrite"
	"github.com/skeg-project/skeg/internal/testing/kubetest"
)

var (
	secrets    = schema.GroupVersionResource{Version: "v1", Resource: "secrets"}
	configMaps = schema.GroupVersionResource{Version: "v1", Resource: "configmaps"}
	roles      = schema.GroupVersionResource{Group: "rbac.authorization.k8s.io", Version: "v1", Resource: "roles"}
)

func TestRewrite(t *testing.T) {
	server, err := kubetest.NewServer(t.Context())
	require.NoError(t, err)
	t.Cleanup(server.Close)
	client, err := rewrite.New(server.REST, rewrite.Pace{})
	require.NoError(t, err)

	t.Run("a cursor outlives its revision, and current objects are not written", func(t *testing.T) {
		const count = 300
		for n := range count {
			kubetest.Create(t, server.REST, "/api/v1/namespaces/default/secrets", fmt.Sprintf(`{"metadata": {"name": "s%03d"}, "stringData": {"a": "b"}}`, n))
		}
		objects := dynamic.NewForConfigOrDie(server.REST).Resource(secrets)
		before, err := objects.List(t.Context(), metav1.ListOptions{})
		require.NoError(t, err)

		accepted, cursor, stop := 0, "", errors.New("stop")
		require.ErrorIs(t, client.All(t.Context(), secrets, "", func(r rewrite.Result, next string) error {
			accepted, cursor = r.Accepted, next
			return stop
		}), stop)
		require.Less(t, accepted, count)

		require.NoError(t, objects.Namespace("default").Delete(t.Context(), "s299", metav1.DeleteOptions{}))
		after, err := objects.List(t.Context(), metav1.ListOptions{})
		require.NoError(t, err)
		revision, err := strconv.ParseInt(after.GetResourceVersion(), 10, 64)
		require.NoError(t, err)
		_, err = server.Etcd(t).Compact(t.Context(), revision)
		require.NoError(t, err)
		server.Kill() // its cache could still serve the revision
		require.NoError(t, server.Resume(t.Context()))

		require.NoError(t, client.All(t.Context(), secrets, cursor, func(r rewrite.Result, next string) error {
			assert.Empty(t, r.Refused)
			accepted, cursor = accepted+r.Accepted, next
			return nil
		}))
		assert.Equal(t, count-1, accepted)
		assert.Empty(t, cursor)
		after, err = objects.List(t.Context(), metav1.ListOptions{})
		require.NoError(t, err)
		assert.Equal(t, before.Items[:count-1], after.Items)
	})

	t.Run("a deleted object is no refusal, but a version that is not served is", func(t *testing.T) {
		const odd = "system:odd name?"
		kubetest.Create(t, server.REST, "/apis/rbac.authorization.k8s.io/v1/namespaces/default/roles", `{"metadata": {"name": "`+odd+`"}}`)
		names := []rewrite.Name{{Namespace: "default", Name: odd}, {Namespace: "default", Name: "gone"}}
		result, err := client.Writer(roles).Rewrite(t.Context(), names)
		require.NoError(t, err)
		assert.Equal(t, rewrite.Result{Accepted: 1}, result)

		result, err = client.Writer(roles.GroupResource().WithVersion("v9")).Rewrite(t.Context(), names)
		require.NoError(t, err)
		assert.Len(t, result.Refused, 2)
	})

	t.Run("what admission refuses is named, and the rest is written", func(t *testing.T) {
		names := []rewrite.Name{{Namespace: "default", Name: "frozen"}, {Namespace: "default", Name: "open"}}
		for _, name := range names {
			kubetest.Create(t, server.REST, "/api/v1/namespaces/default/configmaps", `{"metadata": {"name": "`+name.Name+`"}}`)
		}
		kubetest.Freeze(t, server.REST, configMaps.GroupResource(), "frozen")
		require.EventuallyWithT(t, func(c *assert.CollectT) {
			result, err := client.Writer(configMaps).Rewrite(t.Context(), names)
			require.NoError(c, err)
			require.Len(c, result.Refused, 1)
			assert.Equal(c, names[0], result.Refused[0].Name)
			assert.Contains(c, result.Refused[0].Reason, "it is frozen")
			assert.Equal(c, 1, result.Accepted)
		}, time.Minute, 50*time.Millisecond)
	})

	t.Run("writes keep to the pace", func(t *testing.T) {
		paced, err := rewrite.New(server.REST, rewrite.Pace{Parallel: 1, PerSecond: 50})
		require.NoError(t, err)
		start := time.Now()
		_, err = paced.Writer(secrets).Rewrite(t.Context(), slices.Repeat([]rewrite.Name{{Namespace: "default", Name: "s000"}}, 11))
		require.NoError(t, err)
		assert.GreaterOrEqual(t, time.Since(start), 200*time.Millisecond)
	})

	t.Run("discovery tells the storage version", func(t *testing.T) {
		resources, err := client.Builtin(t.Context())
		require.NoError(t, err)
		byName := map[string]rewrite.Resource{}
		for _, r := range resources {
			byName[r.GroupResource().String()] = r
		}
		autoscalers := byName["horizontalpodautoscalers.autoscaling"]
		assert.Equal(t, "v2", autoscalers.Version)
		assert.True(t, autoscalers.Current("autoscaling/v2"))
		assert.False(t, autoscalers.Current("autoscaling/v1"))
		assert.Contains(t, byName, "customresourcedefinitions.apiextensions.k8s.io")
		assert.Contains(t, byName, "apiservices.apiregistration.k8s.io")
		assert.NotContains(t, byName, "events.events.k8s.io")
		assert.NotContains(t, byName, "tokenreviews.authentication.k8s.io")
	})
}

func TestAListThatIsCutShortIsAnError(t *testing.T) {
	const whole = `{"kind": "List", "items": [{"metadata": {"name": "a"}}], "metadata": {"continue": "more"}}`
	var length atomic.Int32
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) { fmt.Fprint(w, whole[:length.Load()]) }))
	defer server.Close()
	client, err := rewrite.New(&rest.Config{Host: server.URL}, rewrite.Pace{})
	require.NoError(t, err)
	for n := range len(whole) {
		length.Store(int32(n))
		assert.Error(t, client.All(t.Context(), secrets, "", func(rewrite.Result, string) error { return nil }), whole[:n])
	}
}
