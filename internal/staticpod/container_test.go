package staticpod_test

import (
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"

	"github.com/skeg-project/skeg/internal/plan"
	"github.com/skeg-project/skeg/internal/staticpod"
	"github.com/skeg-project/skeg/pkg/config"
)

func hostOf(role config.Role, executor config.Executor) staticpod.Host {
	h, node := host, *host.Node
	node.Role, node.Executor = role, executor
	h.Node, h.Manifests, h.Etcd.DataDir = &node, "/state/manifests", "/state/etcd"
	return h
}

func staticPod(t *testing.T, name config.ComponentName, more string) corev1.PodSpec {
	return staticpod.Render(staticpod.SettingsFor(name, cluster(t, more), 0), config.Component{}, hostOf(config.RoleControlPlane, config.ExecutorKubelet)).Pod.Spec
}

func TestAStaticPodSeesEveryPathThatItsFlagsName(t *testing.T) {
	for _, name := range plan.Components[1:] {
		pod := staticPod(t, name, "")
		for _, arg := range pod.Containers[0].Args {
			if _, path, _ := strings.Cut(arg, "="); strings.HasPrefix(path, "/") {
				assert.True(t, slices.ContainsFunc(pod.Containers[0].VolumeMounts, func(m corev1.VolumeMount) bool {
					return strings.HasPrefix(path, m.MountPath)
				}), "%s: %s", name, arg)
			}
		}
	}
}

func TestAKubeletNeverMakesAnEmptyDirectoryForEtcd(t *testing.T) {
	for _, volume := range staticPod(t, etcd, "").Volumes {
		assert.Equal(t, corev1.HostPathDirectory, *volume.HostPath.Type, volume.HostPath.Path)
	}
}

func TestAPodsGracePeriodOutlastsItsShutdownDelay(t *testing.T) {
	assert.Greater(t, *staticPod(t, apiServer, "apiServer: {shutdownDelay: 70s}").TerminationGracePeriodSeconds, int64(70))
}

func TestAVolumeIsMountedOnceAndReadOnlyUnlessItSaysOtherwise(t *testing.T) {
	readOnly := map[string][]bool{}
	const volumes = "apiServer: {extraVolumes: [{path: /audit, writable: true}, {path: /policy}, {path: /etc/pki}]}"
	for _, mount := range staticPod(t, apiServer, volumes).Containers[0].VolumeMounts {
		readOnly[mount.MountPath] = append(readOnly[mount.MountPath], mount.ReadOnly)
	}
	assert.Subset(t, readOnly, map[string][]bool{"/audit": {false}, "/policy": {true}, "/etc/pki": {true}, "/pki": {true}})
}

func TestAServerThatRefusesAnonymousCallsGetsNoProbeThatCouldNeverPass(t *testing.T) {
	require.NotNil(t, staticPod(t, apiServer, "").Containers[0].ReadinessProbe)
	assert.Nil(t, staticPod(t, apiServer, "apiServer: {extraArgs: {anonymous-auth: false}}").Containers[0].ReadinessProbe)
}

func TestOnlyAWorkersKubeletBootstrapsAndOnlyTheOtherRunsStaticPods(t *testing.T) {
	settings := staticpod.SettingsFor(kubelet, cluster(t, "kubelet: {config: {maxPods: 200}}"), 0)
	worker := staticpod.Render(settings, config.Component{}, hostOf(config.RoleWorker, config.ExecutorProcess))
	assert.Len(t, values(worker.Pod.Spec.Containers[0].Args, "bootstrap-kubeconfig"), 1)
	assert.Contains(t, worker.Files["config.yaml"], "maxPods: 200")
	assert.NotContains(t, worker.Files["config.yaml"], "staticPodPath")

	server := staticpod.Render(settings, config.Component{}, hostOf(config.RoleControlPlane, config.ExecutorKubelet))
	assert.Empty(t, values(server.Pod.Spec.Containers[0].Args, "bootstrap-kubeconfig"))
	assert.Contains(t, server.Files["config.yaml"], "staticPodPath: /state/manifests")
	assert.Contains(t, server.Files["config.yaml"], "node-role.kubernetes.io/control-plane")
}
