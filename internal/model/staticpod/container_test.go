package staticpod_test

import (
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"

	"github.com/skeg-project/skeg/internal/model/component"
	"github.com/skeg-project/skeg/internal/model/staticpod"
	"github.com/skeg-project/skeg/internal/pki/pki"
	"github.com/skeg-project/skeg/pkg/config"
)

func hostOf(role config.Role, executor config.Executor) staticpod.Host {
	h, node := host, *host.Node
	node.Role, node.Executor = role, executor
	h.Node, h.Manifests, h.Etcd.DataDir = &node, "/state/manifests", "/state/etcd"
	h.Copies, h.Build, h.TrustStores = "/state/bin", "build", []string{"/etc/ssl/certs"}
	return h
}

func staticPod(t *testing.T, name config.ComponentName, more string) corev1.PodSpec {
	return staticpod.Render(staticpod.SettingsFor(name, cluster(t, more), 0), config.Component{}, hostOf(config.RoleControlPlane, config.ExecutorKubelet)).Pod.Spec
}

// mounts returns the node's directory behind each path of the container.
func mounts(pod corev1.PodSpec) map[string]string {
	from := map[string]string{}
	for n, mount := range pod.Containers[0].VolumeMounts {
		from[mount.MountPath] = pod.Volumes[n].HostPath.Path
	}
	return from
}

func TestAStaticPodSeesEveryPathThatItsFlagsName(t *testing.T) {
	dir, node := t.TempDir(), host.Node
	roots, err := pki.NewRoots(time.Now())
	require.NoError(t, err)
	_, _, err = pki.Ensure(dir, pki.FirstKeys(roots), cluster(t, ""), pki.Node{
		Name: node.Name, Address: node.Address, Balancer: node.Balancer.Address, APIServerPort: node.Balancer.APIServerPort, Kubelet: true,
	}, config.Overrides{}, time.Now())
	require.NoError(t, err)

	for _, name := range component.ControlPlane[1:] {
		pod := staticPod(t, name, "")
		for _, arg := range pod.Containers[0].Args {
			_, path, _ := strings.Cut(arg, "=")
			if file, ok := strings.CutPrefix(path, host.PKI); ok {
				assert.FileExists(t, dir+strings.TrimPrefix(mounts(pod)[host.PKI], host.PKI)+file, "%s: %s", name, arg)
			} else if strings.HasPrefix(path, "/") {
				assert.Contains(t, mounts(pod), path, "%s: %s", name, arg)
			}
		}
	}
}

func TestAPodSeesAllKeysOnlyIfTheOperatorNamesOneThatItLacks(t *testing.T) {
	assert.Equal(t, map[string]string{"/pki": "/pki/pods/kube-apiserver", "/etc/ssl/certs": "/etc/ssl/certs"}, mounts(staticPod(t, apiServer, "")))
	for _, settings := range []string{"extraArgs: {oidc-ca-file: /pki/oidc.crt}", "extraFiles: {hook: 'key: /pki/ca.key'}", "extraVolumes: [{path: /pki}]"} {
		assert.Equal(t, "/pki", mounts(staticPod(t, apiServer, "apiServer: {"+settings+"}"))["/pki"], settings)
	}
	for _, settings := range []string{"extraArgs: {oidc-ca-file: /pki/ca.crt}", `extraFiles: {hook: '{"ca": "/pki/ca.crt"}'}`} {
		assert.Equal(t, "/pki/pods/kube-apiserver", mounts(staticPod(t, apiServer, "apiServer: {"+settings+"}"))["/pki"], settings)
	}
	assert.Contains(t, mounts(staticPod(t, apiServer, "apiServer: {extraArgs: {oidc-ca-file: /etc/pki/oidc.crt}}")), "/etc/pki")
}

func TestEtcdIsSkegsOwnUnlessAnImageIsNamed(t *testing.T) {
	own := staticPod(t, etcd, "")
	assert.Equal(t, []string{"/state/bin/build/etcd"}, own.Containers[0].Command)
	assert.Contains(t, mounts(own), "/state/bin/build")
	assert.Contains(t, own.Containers[0].Image, "/pause:")

	named := staticPod(t, etcd, "etcd: {image: 'example.com/etcd:3.6.9'}").Containers[0]
	assert.Equal(t, []string{"etcd"}, named.Command)
	assert.Equal(t, "example.com/etcd:3.6.9", named.Image)
}

func TestEveryStaticPodHasProbesThatItsSettingsLetPass(t *testing.T) {
	describe := func(probe *corev1.Probe) string {
		if get := probe.HTTPGet; get != nil {
			return fmt.Sprintf("%s %s:%s%s", get.Scheme, get.Host, &get.Port, get.Path)
		}
		return fmt.Sprintf("TCP %s:%s", probe.TCPSocket.Host, &probe.TCPSocket.Port)
	}
	for _, test := range []struct {
		name                  config.ComponentName
		settings, live, ready string
	}{
		{etcd, "", "HTTP 127.0.0.1:2382/livez", "/readyz"},
		{etcd, "etcd: {extraArgs: {listen-metrics-urls: 'http://0.0.0.0:9000'}}", "HTTP 127.0.0.1:9000/livez", "/readyz"},
		{etcd, "etcd: {extraArgs: {listen-metrics-urls: 'https://0.0.0.0:9000'}}", "TCP 192.0.2.1:2381", ":2381"},
		{etcd, "etcd: {env: {ETCD_LISTEN_METRICS_URLS: 'http://0.0.0.0:9000'}}", "TCP 192.0.2.1:2381", ":2381"},
		{apiServer, "apiServer: {extraArgs: {authorization-mode: 'Webhook,RBAC'}}", "TCP 192.0.2.1:6443", ":6443"},
		{apiServer, "", "HTTPS 192.0.2.1:6443/livez?exclude=etcd", "/readyz"},
		{apiServer, "apiServer: {extraArgs: {anonymous-auth: False}}", "TCP 192.0.2.1:6443", ":6443"},
		{apiServer, "apiServer: {extraArgs: {authentication-config: file}}", "TCP 192.0.2.1:6443", ":6443"},
		{manager, "controllerManager: {extraArgs: {bind-address: 127.0.0.1}}", "HTTPS 127.0.0.1:10257/healthz", "/healthz"},
		{scheduler, "", "HTTPS 192.0.2.1:10259/healthz", "/readyz"},
		{scheduler, "kubernetes: {version: 1.30.3}", "HTTPS 192.0.2.1:10259/healthz", "/healthz"},
	} {
		container := staticPod(t, test.name, test.settings).Containers[0]
		assert.Equal(t, test.live, describe(container.LivenessProbe), test.settings)
		assert.Equal(t, test.live, describe(container.StartupProbe), test.settings)
		assert.Regexp(t, test.ready+"$", describe(container.ReadinessProbe), test.settings)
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

func TestADefaultYieldsToTheSettingThatReplacesIt(t *testing.T) {
	for _, test := range []struct {
		name           config.ComponentName
		settings, flag string
	}{
		{apiServer, "apiServer: {extraArgs: {authorization-config: authz.yaml}}", "authorization-mode"},
		{etcd, "etcd: {env: {ETCD_QUOTA_BACKEND_BYTES: '1000000000'}}", "quota-backend-bytes"},
	} {
		assert.Len(t, values(staticPod(t, test.name, "").Containers[0].Args, test.flag), 1)
		assert.Empty(t, values(staticPod(t, test.name, test.settings).Containers[0].Args, test.flag))
	}
}

func TestAnOperatorsExperimentalFlagOfEtcdReplacesTheStableDefault(t *testing.T) {
	args := staticPod(t, etcd, "etcd: {extraArgs: {experimental-watch-progress-notify-interval: 9s}}").Containers[0].Args
	assert.Equal(t, []string{"9s"}, values(args, "experimental-watch-progress-notify-interval"))
	assert.Empty(t, values(args, "watch-progress-notify-interval"), "etcd refuses to be given both")
}
