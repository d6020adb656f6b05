package kubeadm

import (
	"cmp"
	"maps"
	"net/netip"
	"os"
	"path"
	"slices"
	"strings"

	"github.com/skeg-project/skeg/internal/model/versions"
	"github.com/skeg-project/skeg/pkg/config"
)

// ownerLabel marks the static pods that skeg has written.
const ownerLabel = "skeg.dev/executor"

// staticPods are the components that kubeadm runs as static pods.
var staticPods = []config.ComponentName{config.ComponentAPIServer, config.ComponentControllerManager, config.ComponentScheduler, config.ComponentEtcd}

// Read reads the machine whose files are below root. It reads as much as it can, and adds what is wrong to findings. If the machine is
// not kubeadm's, the result has no Name.
func Read(root string, kubelet Command, findings *Findings) *Machine {
	m := &Machine{root: root, Kubelet: Kubelet{Command: kubelet}}
	if !m.exists(Dir+"/kubelet.conf") && !m.exists(PKIDir) {
		findings.Refuse(Dir, "kubeadm has not set up this machine: there is no kubelet.conf and no pki")
		return m
	}
	var found Findings
	m.readKubelet(&found)
	if adopted := m.readManifests(&found); adopted != "" {
		findings.Refuse(adopted, "skeg has written this manifest, so the node has been adopted already")
		return &Machine{root: root}
	}
	if m.ControlPlane() {
		m.checkComplete(&found)
		m.checkVersions(&found)
		m.readPlaces(&found)
		m.checkPKI(&found)
		m.listUnrenewed(&found)
	}
	findings.Differences = append(findings.Differences, found.Differences...)
	findings.Obstacles = append(findings.Obstacles, found.Obstacles...)
	return m
}

// manifestDir returns the kubelet's directory of static pods, or else the one that kubeadm writes to.
func (m *Machine) manifestDir() string { return cmp.Or(m.Kubelet.StaticPodPath, Dir+"/manifests") }

// readManifests reads the directory of static pods. It stops at a manifest that skeg has written, and returns its path.
func (m *Machine) readManifests(findings *Findings) (adopted string) {
	dir := m.manifestDir()
	entries, err := os.ReadDir(m.Locate(dir))
	if err != nil && !os.IsNotExist(err) {
		findings.Refuse(dir, "the static pods cannot be read: %v", err)
	}
	for _, entry := range entries {
		manifest := Manifest{Path: path.Join(dir, entry.Name())}
		// The kubelet reads every file whose name does not begin with a dot.
		if strings.HasPrefix(entry.Name(), ".") || !m.isFile(manifest.Path) {
			continue
		}
		if manifest.Text, err = m.read(manifest.Path); err == nil {
			err = decodeYAML(manifest.Text, &manifest.Pod)
		}
		if manifest.Pod.Labels[ownerLabel] != "" {
			return manifest.Path
		}
		m.addManifest(manifest, err, findings)
	}
	return ""
}

func (m *Machine) addManifest(manifest Manifest, unreadable error, findings *Findings) {
	pod, file := &manifest.Pod, path.Base(manifest.Path)
	byPod, byFile := config.ComponentName(pod.Name), config.ComponentName(strings.TrimSuffix(file, ".yaml"))
	reserved := strings.HasSuffix(file, ".yaml") && slices.Contains(staticPods, byFile)
	isComponent := slices.Contains(staticPods, byPod) && pod.Namespace == "kube-system"
	switch {
	case reserved && unreadable != nil:
		findings.Refuse(manifest.Path, "it cannot be read: %v", unreadable)
	case reserved && (!isComponent || byPod != byFile || len(pod.Spec.Containers) == 0):
		findings.Refuse(manifest.Path, "it is not kubeadm's pod kube-system/%s, and skeg's manifest would replace it", byFile)
	case reserved:
		if m.Manifests == nil {
			m.Manifests = map[config.ComponentName]Manifest{}
		}
		m.Manifests[byFile] = manifest
	case isComponent && m.exists(m.manifestOf(byPod)):
		findings.Refuse(manifest.Path, "it is a second manifest of %s, which the kubelet may run instead of skeg's; move it out of this directory", byPod)
	case isComponent:
		findings.Refuse(manifest.Path, "it is the manifest of %s; rename it to %[1]s.yaml, which is the file that skeg replaces", byPod)
	case unreadable == nil && pod.Kind == "Pod":
		findings.Differs(manifest.Path, "the static pod %q is kept as it is; skeg does not manage it", pod.Name)
	}
}

func (m *Machine) manifestOf(name config.ComponentName) string {
	return path.Join(m.manifestDir(), string(name)+".yaml")
}

func (m *Machine) checkComplete(findings *Findings) {
	for _, name := range staticPods {
		switch file := m.manifestOf(name); {
		case m.exists(file):
		case name == config.ComponentEtcd:
			findings.Refuse(file, "it is missing: skeg runs etcd on the control-plane nodes, and cannot adopt a cluster with external etcd")
		default:
			findings.Refuse(file, "it is missing: skeg runs all four components on every control-plane node")
		}
	}
	if m.Kubelet.StaticPodPath == "" && m.Kubelet.Config != nil {
		findings.Refuse(m.Kubelet.ConfigPath, "it has no staticPodPath, so the kubelet does not run the manifests in %s", m.manifestDir())
	}
}

// version returns the release of Kubernetes that the control plane runs. It is zero if no image tells.
func (m *Machine) version() config.Version {
	for _, name := range staticPods {
		if p, found := m.pod(name); found && name != config.ComponentEtcd && !p.version().IsZero() {
			return p.version()
		}
	}
	return config.Version{}
}

func (m *Machine) checkVersions(findings *Findings) {
	all := m.version()
	for _, name := range slices.Sorted(maps.Keys(m.Manifests)) {
		p, _ := m.pod(name)
		switch where := p.at("image"); {
		case name == config.ComponentEtcd: // its members tell their version
		case p.version().IsZero():
			findings.Refuse(where, "the image %q has no tag that names a release of Kubernetes", p.container.Image)
		case p.version() != all:
			findings.Refuse(where, "%s is at %s, and the API server at %s; finish kubeadm's upgrade first", name, p.version(), all)
		case name == config.ComponentAPIServer:
			if err := versions.Supported(config.Kubernetes{Version: all}); err != nil {
				findings.Refuse(where, "%v", err)
			}
		}
	}
}

// readPlaces finds the node's address and etcd's data.
func (m *Machine) readPlaces(findings *Findings) {
	if p, found := m.pod(config.ComponentAPIServer); found {
		if m.Address, _ = netip.ParseAddr(p.flags.last("advertise-address")); !m.Address.IsValid() || m.Address.IsUnspecified() {
			m.Address = netip.Addr{}
			findings.Refuse(p.atFlag("advertise-address"), "--advertise-address must be this node's address")
		}
	}
	if p, found := m.pod(config.ComponentEtcd); found {
		m.EtcdData, _ = p.onHost(p.flags.last("data-dir"))
		if m.EtcdData == "" || !m.isDir(m.EtcdData+"/member") {
			findings.Refuse(p.atFlag("data-dir"), "--data-dir is %q, and no directory of this machine with etcd's data is mounted there", p.flags.last("data-dir"))
		}
	}
}
