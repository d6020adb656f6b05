//go:build long

package e2e

import (
	"fmt"
	"strings"
	"syscall"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"golang.org/x/sync/errgroup"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/client-go/dynamic"
	"k8s.io/client-go/tools/clientcmd"

	"github.com/skeg-project/skeg/internal/testing/kubetest"
	"github.com/skeg-project/skeg/pkg/resources"
)

// Kubernetes 1.33 stores IPAddresses as v1beta1, and 1.34 as v1.
func TestLongUpgradeRewritesStoredObjects(t *testing.T) {
	const (
		// count keeps a rewrite at its pace busy for several checkpoints.
		count     = 2000
		prefix    = "/registry/ipaddresses/"
		old, next = "networking.k8s.io/v1beta1", "networking.k8s.io/v1"
		frozen    = "198.18.0.7"
	)
	resource := schema.GroupVersionResource{Group: "networking.k8s.io", Version: "v1", Resource: "ipaddresses"}
	c := up(t, 1, header+brisk+"kubernetes: {version: 1.33.4}\n")
	rest, err := clientcmd.RESTConfigFromKubeConfig([]byte(c.ctl("kubeconfig")))
	require.NoError(t, err)
	rest.QPS = -1
	addresses := dynamic.NewForConfigOrDie(rest).Resource(resource)
	var creating errgroup.Group
	creating.SetLimit(16)
	for n := range count {
		creating.Go(func() error {
			_, err := addresses.Create(t.Context(), &unstructured.Unstructured{Object: map[string]any{
				"apiVersion": next, "kind": "IPAddress", "metadata": map[string]any{"name": fmt.Sprintf("198.18.%d.%d", n/250, n%250)},
				"spec": map[string]any{"parentRef": map[string]any{"group": "example.com", "resource": "gateways", "name": "a"}},
			}}, metav1.CreateOptions{})
			return err
		})
	}
	require.NoError(t, creating.Wait())
	kubetest.Freeze(t, rest, resource.GroupResource(), frozen)
	all := count + 2 // the Services kubernetes and kube-dns have addresses too
	c.eventually(func() bool { return c.storedVersions(prefix)[old] == all }, "every address being stored as v1beta1")
	contents := func() string {
		return c.kubectl("get", "ipaddresses", "-o", "jsonpath={.items[*].spec}{.items[*].metadata.managedFields}{.items[*].metadata.generation}")
	}
	before := contents()

	c.step("a new daemon goes on from the checkpoint, and names what is refused", func(t *testing.T, c cluster) {
		assert.Contains(t, c.ctl("upgrade", "--to", "1.34.3", "--dry-run"), "6 restarts, 1 rewrite")
		c.ctl("upgrade", "--to", "1.34.3", "--no-wait")
		watcher := c.background("rollout", "status", "--wait")
		c.eventually(func() bool { return strings.Contains(watcher.output(), "now at ipaddresses.networking.k8s.io") }, "a checkpoint")
		c.end(c.daemonPID("n1"), syscall.SIGKILL)
		require.Len(t, c.storedVersions(prefix), 2)
		require.Greater(t, c.storedVersions(prefix)[old], 1, "the daemon was to die midway")
		c.start("n1")

		said := c.expect(0, c.try("rollout", "status", "--wait")).output()
		assert.Contains(t, said, "ipaddresses.networking.k8s.io "+frozen+", stored as "+old)
		assert.Contains(t, said, "it is frozen")
		assert.Equal(t, map[string]int{old: 1, next: all - 1}, c.storedVersions(prefix))
		assert.Equal(t, map[string]int{next: 1}, c.storedVersions("/registry/servicecidrs/"))
		assert.Equal(t, before, contents())
		assert.Equal(t, []string{"1.34.3"}, c.versions(one))
		assert.Equal(t, resources.ReasonObjectsLeft, get[resources.RolloutSpec](c)["2"].ReasonCode)
	})

	c.step("other changes go on, and health names the object until a rewrite succeeds", func(t *testing.T, c cluster) {
		assert.Contains(t, c.refused(1, "rollout", "rewrite"), frozen)
		c.ctl("patch", "-p", "{etcd: {snapshots: {keep: 7}}}")
		c.healthy()
		said := c.expect(0, c.try("health")).output()
		assert.Contains(t, said, frozen)
		assert.Contains(t, said, "skegctl rollout rewrite")
		t.Log(said)

		c.kubectl("delete", "validatingadmissionpolicybindings", "--all")
		c.eventually(func() bool {
			return !strings.Contains(c.tryKubectl("patch", "ipaddress", frozen, "--dry-run=server", "-p", "{}").output(), "it is frozen")
		}, "the end of the policy")
		assert.Empty(t, c.restarted(one, func() {
			assert.Contains(t, c.expect(0, c.try("rollout", "rewrite")).output(), "1 rewritten")
		}))
		assert.Equal(t, map[string]int{next: all}, c.storedVersions(prefix))
		c.healthy()
	})
}
