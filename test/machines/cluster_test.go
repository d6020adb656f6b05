//go:build machines

package machines

import (
	"context"
	"fmt"
	"maps"
	"net"
	"path"
	"path/filepath"
	"slices"
	"testing"

	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	corev1client "k8s.io/client-go/kubernetes/typed/core/v1"
	"k8s.io/client-go/tools/clientcmd"
)

// skegctl begins a command on the node that founded the cluster.
const skegctl = "skegctl --skegconfig /var/lib/skeg/skegconfig "

func installPackage(t *testing.T, m *machine) {
	debs, err := filepath.Glob("../../dist/skeg_*_amd64.deb")
	require.NoError(t, err)
	require.Len(t, debs, 1, "`make test-machines` builds the package")
	m.copy(t, debs[0], "/root/skeg.deb")
	m.run(t, "dpkg --install skeg.deb; echo SKEG_BINARIES=$SKEG_BINARIES >>/etc/default/skegd")
}

// found starts a cluster, with more settings for its Cluster document. There is no image of CoreDNS,
// and an emulated machine is too slow to renew its leases in the usual time.
func found(t *testing.T, m *machine, settings string) {
	m.write(t, "/root/cluster.yaml", fmt.Sprintf(`apiVersion: skeg.dev/v1
kind: Cluster
name: machines
endpoint: https://%s:6443
kubernetes: {version: %s}
coreDNS: {enabled: false}
controllerManager: {extraArgs: {leader-elect: false, node-monitor-grace-period: 5m}}
scheduler: {extraArgs: {leader-elect: false}}
%s---
%sexecutor: kubelet
`, m.address, oldVersion, settings, nodeDocument(m)))
	m.run(t, "skegd init -f cluster.yaml; systemctl enable --now skegd")
	awaitHealth(t, m)
	m.run(t, "mkdir -p .kube; "+skegctl+"kubeconfig --ttl 6h >.kube/config")
}

func nodeDocument(m *machine) string {
	return fmt.Sprintf("apiVersion: skeg.dev/v1\nkind: Node\nname: %s\naddress: %s\n", m.name, m.address)
}

func awaitHealth(t *testing.T, cp *machine) {
	t.Helper()
	// It gives up on a component that keeps exiting, as the controller manager does while a slow API server starts.
	cp.await(t, skegctl+"health --wait "+patience.String())
}

// kubernetesClient has the credentials of the machine's kubectl. It runs on the host, which spares the guest's processor.
func kubernetesClient(t *testing.T, cp *machine) corev1client.CoreV1Interface {
	config, err := clientcmd.RESTConfigFromKubeConfig([]byte(cp.run(t, "cat .kube/config")))
	require.NoError(t, err)
	tunnel := cp.client
	config.Dial = func(ctx context.Context, network, address string) (net.Conn, error) {
		return tunnel.DialContext(ctx, network, address)
	}
	client, err := corev1client.NewForConfig(config)
	require.NoError(t, err)
	return client
}

// awaitVersion waits until there are so many nodes, and they, kube-proxy and the control plane are Ready at a version.
func awaitVersion(t *testing.T, cp *machine, version string, nodes int) {
	t.Helper()
	client, tag := kubernetesClient(t, cp), ":v"+version
	want := map[string]int{
		"kubelet" + tag: nodes, "kube-proxy" + tag: nodes,
		"kube-apiserver" + tag: 1, "kube-controller-manager" + tag: 1, "kube-scheduler" + tag: 1, "etcd:3.6.8-0": 1,
	}
	cp.eventually(t, func() error {
		got, err := readyComponents(t.Context(), client)
		if err == nil && !maps.Equal(got, want) {
			err = fmt.Errorf("what is Ready is %v, not %v", got, want)
		}
		return err
	})
}

// readyComponents counts them by "name:version".
func readyComponents(ctx context.Context, client corev1client.CoreV1Interface) (map[string]int, error) {
	ctx, cancel := context.WithTimeout(ctx, patience)
	defer cancel()
	nodes, err := client.Nodes().List(ctx, metav1.ListOptions{})
	if err != nil {
		return nil, err
	}
	pods, err := client.Pods(metav1.NamespaceSystem).List(ctx, metav1.ListOptions{})
	if err != nil {
		return nil, err
	}
	counts := map[string]int{}
	for _, node := range nodes.Items {
		if !node.Spec.Unschedulable && slices.ContainsFunc(node.Status.Conditions, func(c corev1.NodeCondition) bool {
			return c.Type == corev1.NodeReady && c.Status == corev1.ConditionTrue
		}) {
			counts["kubelet:"+node.Status.NodeInfo.KubeletVersion]++
		}
	}
	for _, pod := range pods.Items {
		if available(&pod) {
			counts[path.Base(pod.Spec.Containers[0].Image)]++
		}
	}
	return counts, nil
}

// available tells whether a disruption budget counts the pod.
func available(pod *corev1.Pod) bool {
	return pod.DeletionTimestamp == nil && slices.ContainsFunc(pod.Status.Conditions, func(c corev1.PodCondition) bool {
		return c.Type == corev1.PodReady && c.Status == corev1.ConditionTrue
	})
}
