package adoption

import (
	"cmp"
	"fmt"
	"maps"
	"net"
	"net/url"
	"path"
	"slices"

	corev1 "k8s.io/api/core/v1"
	utilyaml "k8s.io/apimachinery/pkg/util/yaml"
	"sigs.k8s.io/yaml"

	"github.com/skeg-project/skeg/internal/addons/builtin"
	"github.com/skeg-project/skeg/internal/model/kubeletconfig"
	"github.com/skeg-project/skeg/internal/model/staticpod"
	"github.com/skeg-project/skeg/internal/model/versions"
	"github.com/skeg-project/skeg/internal/node/handback"
	"github.com/skeg-project/skeg/internal/node/kubeadm"
	"github.com/skeg-project/skeg/internal/pkg/cmdline"
	"github.com/skeg-project/skeg/internal/pkg/digest"
	"github.com/skeg-project/skeg/pkg/config"
)

// kubeadmMounts are the directories that kubeadm mounts into the API server and the controller manager by itself. A second mount
// would make the pod invalid.
var kubeadmMounts = []string{
	kubeadm.PKIDir, "/etc/ssl/certs", "/etc/ca-certificates", "/etc/pki/ca-trust", "/etc/pki/tls/certs", "/usr/share/ca-certificates",
	"/usr/local/share/ca-certificates",
}

func (r Returned) minor() versions.Minor { return versions.MinorOf(r.Head.Config.Kubernetes.Version) }

// listsArgs reports whether the cluster's kubeadm reads v1beta4, in which extraArgs is a list and extraEnvs exists.
func (r Returned) listsArgs() bool { return r.minor() >= versions.KubeadmV1beta4 }

// outrunsKubeadm reports whether kubeadm's upgrade to the next minor would choose an older etcd.
func (r Returned) outrunsKubeadm(etcd config.Version) bool {
	return etcd.Compare(versions.KubeadmEtcd(r.minor()+1)) > 0
}

func (r Returned) extras(name config.ComponentName) config.Component {
	return handback.Extras(name, r.Head.Config.Component(name), r.Encrypts)
}

func (r Returned) manifest(name config.ComponentName) kubeadm.Manifest {
	manifest, found := r.Manifests[name]
	if !found {
		return r.Original.Manifests[name]
	}
	return manifest
}

// clusterConfiguration returns kubeadm's ClusterConfiguration with the cluster's settings. Fields that skeg does not know stay.
func (r Returned) clusterConfiguration(old, dnsImage string) (string, error) {
	cluster := &r.Head.Config
	public, err := builtin.KubeadmConfig(cluster, cluster.Kubernetes.Version)
	if err != nil {
		return "", err
	}
	var stored, known fields
	if err := cmp.Or(utilyaml.Unmarshal([]byte(cmp.Or(old, "{}")), &stored), utilyaml.Unmarshal([]byte(public), &known)); err != nil {
		return "", fmt.Errorf("reading %s: %w", kubeadmConfigKey, err)
	}
	if stored == nil {
		stored = fields{}
	}
	// An endpoint that only stood in for the node's own address does not become one.
	if endpoint, _ := url.Parse(cluster.Endpoint); stored["controlPlaneEndpoint"] == nil && endpoint.Host == net.JoinHostPort(r.Original.Address.String(), securePort(r.Original)) {
		delete(known, "controlPlaneEndpoint")
	}
	// With a podSubnet, kubeadm would turn on the allocation of nodes' ranges.
	if allocates := commandOf(r.manifest(config.ComponentControllerManager)).Get("allocate-node-cidrs"); !slices.Contains(allocates, "true") && mapAt(stored, "networking")["podSubnet"] == nil {
		delete(mapAt(known, "networking"), "podSubnet")
	}
	maps.Copy(stored, known)

	apiServer, etcd := section(stored, "apiServer"), section(section(stored, "etcd"), "local")
	r.component(config.ComponentAPIServer, apiServer)
	r.component(config.ComponentControllerManager, section(stored, "controllerManager"))
	r.component(config.ComponentScheduler, section(stored, "scheduler"))
	r.component(config.ComponentEtcd, etcd)
	setList(apiServer, "certSANs", cluster.APIServer.CertSANs)
	if sans := cluster.Etcd.CertSANs; len(sans) > 0 {
		etcd["serverCertSANs"], etcd["peerCertSANs"] = sans, sans
	}
	r.etcdImage(etcd)
	if dnsImage != "" && cluster.CoreDNS.Enabled {
		r.dnsImage(section(stored, "dns"), dnsImage)
	}
	if r.listsArgs() {
		delete(apiServer, "timeoutForControlPlane")
		setDisabled(section(stored, "dns"), !cluster.CoreDNS.Enabled)
		setDisabled(section(stored, "proxy"), !cluster.Proxy.Enabled)
	} else {
		stored["apiVersion"] = "kubeadm.k8s.io/v1beta3"
	}
	text, err := yaml.Marshal(stored)
	return string(text), err
}

// section returns the map under a key, which it adds if need be.
func section(parent fields, key string) fields {
	if mapAt(parent, key) == nil {
		parent[key] = fields{}
	}
	return mapAt(parent, key)
}

func setList[T any](parent fields, key string, list []T) {
	if delete(parent, key); len(list) > 0 {
		parent[key] = list
	}
}

func setDisabled(addon fields, disabled bool) {
	if delete(addon, "disabled"); disabled {
		addon["disabled"] = true
	}
}

// component gives kubeadm a component's settings. What kubeadm had before stays if the manifest still has it, since skeg's
// document leaves out the settings that are skeg's defaults.
func (r Returned) component(name config.ComponentName, stored fields) {
	settings, manifest := r.extras(name), r.manifest(name)
	var container corev1.Container
	if containers := manifest.Pod.Spec.Containers; len(containers) > 0 {
		container = containers[0]
	}
	r.setArgs(stored, commandOf(manifest), settings.ExtraArgs)
	if name != config.ComponentEtcd {
		setVolumes(name, stored, container, settings.ExtraVolumes)
	}
	if !r.listsArgs() {
		return
	}
	variables := slices.DeleteFunc(listAt(stored, "extraEnvs"), func(item any) bool {
		old, _ := item.(fields)
		variable, _ := old["name"].(string)
		_, replaced := settings.Env[variable]
		return replaced || !slices.ContainsFunc(container.Env, func(v corev1.EnvVar) bool { return v.Name == variable })
	})
	for _, variable := range slices.Sorted(maps.Keys(settings.Env)) {
		// The kubelet expands $(NAME) in a pod's variables and flags, and skeg's values are plain text.
		variables = append(variables, fields{"name": variable, "value": staticpod.Literal(settings.Env[variable])})
	}
	setList(stored, "extraEnvs", variables)
}

func (r Returned) setArgs(stored fields, running cmdline.Line, given map[string]config.Arg) {
	args := map[string][]string{}
	for name := range mapAt(stored, "extraArgs") {
		args[name] = running.Get(name)
	}
	for _, item := range listAt(stored, "extraArgs") {
		old, _ := item.(fields)
		name, _ := old["name"].(string)
		if value, _ := old["value"].(string); slices.Contains(running.Get(name), value) {
			args[name] = append(args[name], value)
		}
	}
	for name, values := range given {
		args[name] = nil
		for _, value := range values {
			args[name] = append(args[name], staticpod.Literal(value))
		}
	}
	var list []fields
	byName := fields{}
	for _, name := range slices.Sorted(maps.Keys(args)) {
		for _, value := range args[name] {
			list, byName[name] = append(list, fields{"name": name, "value": value}), value
		}
	}
	if setList(stored, "extraArgs", list); len(list) > 0 && !r.listsArgs() {
		stored["extraArgs"] = byName
	}
}

func setVolumes(name config.ComponentName, stored fields, container corev1.Container, given []config.Volume) {
	var mounted []string
	if name != config.ComponentScheduler {
		mounted = slices.Clone(kubeadmMounts)
	}
	volumes := slices.DeleteFunc(listAt(stored, "extraVolumes"), func(item any) bool {
		old, _ := item.(fields)
		at, _ := old["mountPath"].(string)
		i := slices.IndexFunc(container.VolumeMounts, func(m corev1.VolumeMount) bool { return path.Clean(m.MountPath) == path.Clean(at) })
		if i >= 0 {
			old["readOnly"], mounted = container.VolumeMounts[i].ReadOnly, append(mounted, path.Clean(at))
		}
		return i < 0
	})
	for _, volume := range given {
		if !slices.Contains(mounted, volume.Path) {
			volumes = append(volumes, fields{
				"name": "extra-" + digest.Of(volume.Path)[:8], "hostPath": volume.Path, "mountPath": volume.Path,
				"readOnly": !volume.Writable, "pathType": string(corev1.HostPathDirectoryOrCreate),
			})
		}
	}
	setList(stored, "extraVolumes", volumes)
}

// etcdImage follows a change that skeg has made to etcd's image.
func (r Returned) etcdImage(stored fields) {
	image := imageOf(r.manifest(config.ComponentEtcd))
	if image == imageOf(r.Original.Manifests[config.ComponentEtcd]) {
		return
	}
	name, tag := versions.SplitImage(image)
	if stored["imageTag"] != nil || r.outrunsKubeadm(release(tag)) {
		stored["imageTag"] = tag
	}
	if delete(stored, "imageRepository"); path.Base(name) == "etcd" && path.Dir(name) != r.Head.Config.Kubernetes.ImageRepository {
		stored["imageRepository"] = path.Dir(name)
	}
}

// dnsImage has kubeadm look for CoreDNS where the running image is from.
func (r Returned) dnsImage(stored fields, image string) {
	name, tag := versions.SplitImage(image)
	usual := r.Head.Config.Kubernetes.ImageRepository
	if usual == versions.Registry {
		usual += "/coredns"
	}
	deleteKeys(stored, "imageRepository", "imageTag")
	if path.Base(name) == "coredns" && path.Dir(name) != usual {
		stored["imageRepository"] = path.Dir(name)
	}
	if override := r.Head.Config.CoreDNS.Image; override != "" && tag != "" && versions.Pinned(override) {
		stored["imageTag"] = tag
	}
}

// kubeletConfiguration returns the configuration from which kubeadm writes each kubelet's, at a join and at an upgrade.
func (r Returned) kubeletConfiguration(old string) (string, error) {
	var stored, original, settings fields
	if err := utilyaml.Unmarshal([]byte(old), &stored); err == nil && stored["staticPodPath"] != nil {
		return old, nil // it is kubeadm's, and kubelets' settings cannot change while kubeadm has nodes
	}
	shared, err := kubeletconfig.Cluster(&r.Head.Config)
	if err := cmp.Or(err, utilyaml.Unmarshal(shared, &settings), utilyaml.Unmarshal(r.Original.Kubelet.Config, &original)); err != nil {
		return "", err
	}
	deleteKeys(settings, "staticPodURL", "staticPodURLHeader") // they may hold credentials
	maps.Copy(settings, fields{
		"staticPodPath":      cmp.Or(r.Original.Kubelet.StaticPodPath, kubeadm.Dir+"/manifests"),
		"healthzBindAddress": "127.0.0.1", "healthzPort": 10248, "rotateCertificates": true,
		// Without skeg, nothing approves a kubelet's request for a serving certificate, unless something did before.
		"serverTLSBootstrap": original["serverTLSBootstrap"] == true,
	})
	section(section(settings, "authentication"), "x509")["clientCAFile"] = cmp.Or[any](mapAt(original, "authentication", "x509")["clientCAFile"], kubeadm.PKIDir+"/ca.crt")
	text, err := yaml.Marshal(settings)
	return string(text), err
}
