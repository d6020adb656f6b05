package staticpod

import (
	"cmp"
	"maps"
	"net/netip"
	"slices"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/skeg-project/skeg/internal/model/versions"
	"github.com/skeg-project/skeg/internal/pkg/digest"
	"github.com/skeg-project/skeg/internal/pki/pki"
	"github.com/skeg-project/skeg/pkg/config"
	"github.com/skeg-project/skeg/pkg/resources"
)

// The annotations of a rendered pod.
const (
	HashAnnotation = "skeg.dev/input-hash"
	// VersionAnnotation is the version of the program: Kubernetes', etcd's or skeg's.
	VersionAnnotation = "skeg.dev/version"
	// BuildAnnotation names the copy of skegd from which a linked component runs.
	BuildAnnotation = "skeg.dev/build"
	// OtherImagesAnnotation is a space-separated list of images that can be used instead of the container's image.
	OtherImagesAnnotation = "skeg.dev/other-images"
	// addressAnnotation records the node's address on a pod whose --bind-address is a different address.
	addressAnnotation = "skeg.dev/address"
)

// BalancerCommand is the program name under which the skegd binary runs as the balancer. Likewise it runs as etcd under
// the name "etcd".
const BalancerCommand = "skeg-balancer"

// stopAllowance is how long a component may take to exit, after any shutdown delay, before it is killed.
const stopAllowance = 30 * time.Second

// Host is what rendering needs to know of the node.
type Host struct {
	Node *config.Node
	// PKI is the directory of certificates and keys. BalancerConfig is the path of the balancer's configuration file.
	PKI, BalancerConfig string
	// Manifests is where the kubelet finds static pods. ResolvConf, if set, names resolvers that pods can reach.
	Manifests, ResolvConf string
	Etcd                  EtcdBootstrap
	// Build identifies the running skegd binary. SkegVersion and EtcdVersion are the versions in that binary.
	Build, SkegVersion, EtcdVersion string
	// Copies is the directory of skegd's copies. It is empty if skegd needs shared libraries, which a container would lack.
	Copies string
	// TrustStores are the directories of CA certificates that exist on the machine.
	TrustStores []string
	// Endpoint is the cluster's endpoint. It is not part of Settings, so changing it restarts nothing.
	Endpoint string
}

// keysOf returns the directory from which a component reads its keys. A worker's kubelet has only keys of its own.
func (h Host) keysOf(s Settings) string {
	if s.Keys.Staged && h.Node.Role != config.RoleWorker {
		return pki.StagedDir(h.PKI)
	}
	return h.PKI
}

func (h Host) linkedEtcd() config.Version {
	version, _ := config.ParseVersion(h.EtcdVersion) // a Host that names none is this skegd's
	return cmp.Or(version, versions.LinkedEtcd)
}

// links reports whether the etcd in the node's skegd is the one to run. A skegd that links a later minor must not run it unasked.
func (h Host) links(etcd versions.Etcd) bool { return etcd.Release(h.linkedEtcd()) == h.linkedEtcd() }

// EtcdBootstrap is how this node's etcd member first finds its cluster.
type EtcdBootstrap struct {
	DataDir        string
	InitialCluster string
	// FirstNode is set for the member that bootstraps a new cluster. Other members join an existing cluster.
	FirstNode bool
	Token     string
}

// Render returns a component's pod on one node. The node's overrides take precedence over the settings, and the
// settings take precedence over skeg's defaults.
func Render(s Settings, overrides config.Component, host Host) resources.StaticPodSpec {
	custom := s.Inputs.Custom
	args, env := merged(custom.ExtraArgs, overrides.ExtraArgs), merged(custom.Env, overrides.Env)
	container := corev1.Container{
		Name:    string(s.Component),
		Image:   s.Image(overrides),
		Command: []string{string(s.Component)},
		Args:    mergeFlags(defaultFlags(s, host).yieldTo(s.Component, args, env), args),
		Env:     environment(env),
		Resources: corev1.ResourceRequirements{
			Requests: quantities(merged(custom.Resources.Requests, overrides.Resources.Requests)),
			Limits:   quantities(merged(custom.Resources.Limits, overrides.Resources.Limits)),
		},
	}
	annotations := map[string]string{VersionAnnotation: s.Version.String()}
	for _, at := range listeners(s.Component, host.Node) {
		if bound := boundAddress(container.Args); bound.IsValid() && bound != at.Addr() {
			at, annotations[addressAnnotation] = netip.AddrPortFrom(bound, at.Port()), host.Node.Address.String()
		}
		container.Ports = append(container.Ports, corev1.ContainerPort{HostIP: at.Addr().String(), ContainerPort: int32(at.Port())})
	}
	files := merged(custom.ExtraFiles, overrides.ExtraFiles)
	contained := RunsAsStaticPod(host.Node, s.Component)
	switch {
	case s.Component == config.ComponentEtcd && contained:
		annotations[VersionAnnotation] = versions.TagVersion(container.Image)
	case s.Component == config.ComponentEtcd && host.links(s.Etcd):
		container.Image = ""
		annotations = map[string]string{VersionAnnotation: host.EtcdVersion, BuildAnnotation: host.Build}
	case s.Component == config.ComponentEtcd:
		container.Image = ""
		annotations = map[string]string{VersionAnnotation: s.Etcd.Release(host.linkedEtcd()).String()}
	case s.Component == config.ComponentKubelet:
		files = merged(files, map[string]string{kubeletConfigFile: kubeletConfig(s, host)})
	case s.Component == config.ComponentBalancer:
		annotations = map[string]string{VersionAnnotation: host.SkegVersion, BuildAnnotation: host.Build}
		container.Command, container.Args = []string{BalancerCommand}, []string{host.BalancerConfig}
	}

	spec := resources.StaticPodSpec{
		Files: files,
		Pod: corev1.Pod{
			TypeMeta: metav1.TypeMeta{APIVersion: "v1", Kind: "Pod"},
			ObjectMeta: metav1.ObjectMeta{
				Name:        string(s.Component),
				Namespace:   metav1.NamespaceSystem,
				Labels:      map[string]string{"component": string(s.Component), "tier": "control-plane"},
				Annotations: annotations,
			},
			Spec: corev1.PodSpec{
				Containers:                    []corev1.Container{container},
				HostNetwork:                   true,
				PriorityClassName:             "system-node-critical",
				TerminationGracePeriodSeconds: new(int64((s.Inputs.ShutdownDelay.Std() + stopAllowance).Seconds())),
			},
		},
	}
	if contained {
		addContainerSettings(&spec.Pod, s, overrides, host)
	}
	spec.Hash = digest.Of(struct {
		Spec    resources.StaticPodSpec
		Restart int64
		Keys    int64 `json:",omitempty"`
	}{spec, s.Inputs.Restart, s.Keys.Revision})
	annotations[HashAnnotation] = spec.Hash
	return spec
}

// AddressOf returns the node address for which a pod was rendered. A balancer's pod has none.
func AddressOf(pod *corev1.Pod) (address string, ok bool) {
	ports := pod.Spec.Containers[0].Ports
	if pod.Name == string(config.ComponentBalancer) || len(ports) == 0 {
		return "", false
	}
	return cmp.Or(pod.Annotations[addressAnnotation], ports[0].HostIP), true
}

// DataDirOf returns the data directory of etcd's pod.
func DataDirOf(pod *corev1.Pod) (dir string, ok bool) {
	for _, arg := range pod.Spec.Containers[0].Args {
		if dir, ok = strings.CutPrefix(arg, "--data-dir="); ok {
			break
		}
	}
	return dir, ok && pod.Name == string(config.ComponentEtcd)
}

// merged returns the union of the maps, in which later maps win. The result is nil if it is empty.
func merged[V any](layers ...map[string]V) map[string]V {
	var result map[string]V
	for _, layer := range layers {
		if result == nil && len(layer) > 0 {
			result = map[string]V{}
		}
		maps.Copy(result, layer)
	}
	return result
}

func environment(values map[string]string) []corev1.EnvVar {
	var env []corev1.EnvVar
	for _, name := range slices.Sorted(maps.Keys(values)) {
		env = append(env, corev1.EnvVar{Name: name, Value: values[name]})
	}
	return env
}

func quantities(values map[string]string) corev1.ResourceList {
	if values == nil {
		return nil
	}
	list := corev1.ResourceList{}
	for name, text := range values {
		list[corev1.ResourceName(name)], _ = resource.ParseQuantity(text) // validated with the document
	}
	return list
}
