package handback

import (
	"encoding/base64"
	"maps"
	"net/netip"
	"os"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/equality"
	"sigs.k8s.io/yaml"

	"github.com/skeg-project/skeg/internal/model/staticpod"
	"github.com/skeg-project/skeg/internal/model/versions"
	"github.com/skeg-project/skeg/internal/node/kubeadm"
	"github.com/skeg-project/skeg/internal/node/probation"
	"github.com/skeg-project/skeg/internal/pkg/cmdline"
	"github.com/skeg-project/skeg/internal/pkg/digest"
	"github.com/skeg-project/skeg/internal/pki/pki"
	"github.com/skeg-project/skeg/pkg/config"
)

// podEdit brings the changes since the adoption into kubeadm's pod.
type podEdit struct {
	changes
	pod       *corev1.Pod
	container *corev1.Container
	line      cmdline.Line
}

func (p *plan) planManifest(name config.ComponentName) {
	manifest := p.Original.Manifests[name]
	var original corev1.Pod
	if err := yaml.Unmarshal(manifest.Text, &original); err != nil || len(original.Spec.Containers) == 0 {
		p.Refuse(string(name), "the copy of kubeadm's manifest in the state directory is missing or damaged")
		return
	}
	main := max(0, slices.IndexFunc(original.Spec.Containers, func(c corev1.Container) bool { return c.Name == string(name) }))
	was := original.Spec.Containers[main]
	e := podEdit{changes: p.changesOf(name), pod: original.DeepCopy(), line: slices.Concat(was.Command, was.Args)}
	e.container = &e.pod.Spec.Containers[main]

	e.editAddress(p.Node)
	e.editFlags()
	if name == config.ComponentEtcd && len(e.line.Get(etcdQuotaFlag)) == 0 {
		p.checkEtcdQuota()
	}
	if e.editProbes() {
		p.Differs(manifest.Path, "the probes will use TCP, since the new flags may refuse anonymous requests; "+
			"`kubeadm upgrade` writes HTTP probes again, unless you give it a patch")
	}
	e.editEnv()
	e.editResources()
	e.editVolumes()
	if image := imageOf(e.current); image != imageOf(e.adopted) {
		e.container.Image = image
	}
	if _, own := settingsOf(e.current).ExtraArgs[encryptionFlag]; p.Encrypts && !own && name == config.ComponentAPIServer {
		p.planEncryption()
	}

	manifest.Pod = *e.pod
	if !equality.Semantic.DeepEqual(&original, e.pod) {
		manifest.Text, _ = yaml.Marshal(e.pod) // what was decoded can be encoded again
		p.describe(manifest.Path, was, *e.container)
	}
	p.manifests[name] = manifest
}

// describe names what changes in a container. It leaves the values out, since they may be secret.
func (p *plan) describe(where string, was, is corev1.Container) {
	if was.Image != is.Image {
		p.Differs(where, "the image will be %s, which this node must have or be able to pull", is.Image)
		p.images = append(p.images, is.Image)
	}
	changed := cmdline.Line(slices.Concat(was.Command, was.Args)).Differences(slices.Concat(is.Command, is.Args))
	if !equality.Semantic.DeepEqual(was.Env, is.Env) {
		changed = append(changed, "env")
	}
	if !equality.Semantic.DeepEqual(was.Resources, is.Resources) {
		changed = append(changed, "resources")
	}
	if !equality.Semantic.DeepEqual(was.VolumeMounts, is.VolumeMounts) {
		changed = append(changed, "volumes")
	}
	if len(changed) > 0 {
		p.Differs(where, "these will be as skeg runs them now: %s", strings.Join(changed, ", "))
	}
}

// imageOf returns an instance's image. For the etcd that is linked into skegd, that is the official image of the same release.
func imageOf(instance probation.Instance) string {
	annotations := instance.Pod.Pod.Annotations
	if release, err := config.ParseVersion(annotations[staticpod.VersionAnnotation]); err == nil && annotations[staticpod.BuildAnnotation] != "" {
		return versions.Etcd{Version: release}.Image(instance.Settings.Inputs.ImageRepository, "")
	}
	return containerOf(instance).Image
}

func (p *plan) planEncryption() {
	source := pki.EncryptionConfig.Path(p.PKI)
	text, _ := os.ReadFile(source) // skegd does not flush this file, so its contents are what has to be checked
	if !strings.Contains(string(text), base64.StdEncoding.EncodeToString(p.Keys.Signing().SecretsKey)) {
		p.Refuse(source, "it lacks the key that encrypts Secrets; start skegd, which writes the file again")
	} else if p.write(kubeadm.EncryptionFile, text, secret) {
		p.Differs(kubeadm.EncryptionFile, "Secrets stay encrypted with the key in this file; back it up, and copy it to each control-plane node that joins later")
	}
}

// addressFlags are the flags in which kubeadm writes the node's address.
var addressFlags = []string{
	"advertise-address", "bind-address", "etcd-servers",
	"advertise-client-urls", "initial-advertise-peer-urls", "initial-cluster", "listen-client-urls", "listen-peer-urls", etcdMetricsFlag,
}

func (e *podEdit) editAddress(n Node) {
	for _, name := range addressFlags {
		e.line = e.line.With(name, mapped(e.line.Get(name), n.moved)...)
	}
	// kubeadm finds the API servers and etcd's members by these annotations.
	for key, value := range e.pod.Annotations {
		if strings.HasPrefix(key, "kubeadm.kubernetes.io/") {
			e.pod.Annotations[key] = n.moved(value)
		}
	}
	for _, host := range e.probeHosts() {
		*host = n.moved(*host)
	}
}

func (e *podEdit) probes() []*corev1.Probe {
	all := []*corev1.Probe{e.container.LivenessProbe, e.container.ReadinessProbe, e.container.StartupProbe}
	return slices.DeleteFunc(all, func(probe *corev1.Probe) bool { return probe == nil })
}

// editProbes changes to TCP probes if skeg has had to, and reports whether it did. kubeadm's probes send no credentials.
func (e *podEdit) editProbes() (edited bool) {
	overTCP := func(instance probation.Instance) bool {
		probe := containerOf(instance).LivenessProbe
		return probe != nil && probe.TCPSocket != nil
	}
	if e.name == config.ComponentEtcd || overTCP(e.adopted) || !overTCP(e.current) {
		return false
	}
	for _, probe := range e.probes() {
		if get := probe.HTTPGet; get != nil {
			probe.ProbeHandler, edited = corev1.ProbeHandler{TCPSocket: &corev1.TCPSocketAction{Host: get.Host, Port: get.Port}}, true
		}
	}
	return edited
}

func (e *podEdit) probeHosts() (hosts []*string) {
	for _, probe := range e.probes() {
		switch {
		case probe.HTTPGet != nil:
			hosts = append(hosts, &probe.HTTPGet.Host)
		case probe.TCPSocket != nil:
			hosts = append(hosts, &probe.TCPSocket.Host)
		}
	}
	return hosts
}

func (e *podEdit) editFlags() {
	for name, values := range e.flags {
		e.flags[name] = mapped(values, staticpod.Literal)
	}
	e.line = cmdline.WithAll(e.line, e.flags)
	if e.name == config.ComponentEtcd {
		e.editEtcdFlags()
	}
	for _, value := range e.flags["bind-address"] {
		if address, err := netip.ParseAddr(value); err == nil && !address.IsUnspecified() {
			for _, host := range e.probeHosts() {
				*host = value
			}
		}
	}
	if _, changed := e.flags["shutdown-delay-duration"]; changed {
		e.pod.Spec.TerminationGracePeriodSeconds = e.current.Pod.Pod.Spec.TerminationGracePeriodSeconds
	}

	switch c := e.container; {
	case slices.Equal(e.line, slices.Concat(c.Command, c.Args)):
	case len(c.Command) <= 1 && len(c.Args) > 0:
		c.Args = e.line[len(c.Command):]
	default:
		c.Command, c.Args = e.line, nil
	}
}

func (e *podEdit) editEnv() {
	for _, name := range e.changedEnv() {
		e.container.Env = slices.DeleteFunc(e.container.Env, func(v corev1.EnvVar) bool { return v.Name == name })
		if value, set := e.after.Env[name]; set {
			e.container.Env = append(e.container.Env, corev1.EnvVar{Name: name, Value: staticpod.Literal(value)})
		}
	}
}

func (e *podEdit) editResources() {
	is, runs := &e.container.Resources, containerOf(e.current).Resources
	follow := func(list *corev1.ResourceList, from corev1.ResourceList, names []string) {
		for _, text := range names {
			name := corev1.ResourceName(text)
			if quantity, set := from[name]; !set {
				delete(*list, name)
			} else if *list == nil {
				*list = corev1.ResourceList{name: quantity}
			} else {
				(*list)[name] = quantity
			}
		}
	}
	follow(&is.Requests, runs.Requests, changedKeys(e.before.Resources.Requests, e.after.Resources.Requests, same))
	follow(&is.Limits, runs.Limits, changedKeys(e.before.Resources.Limits, e.after.Resources.Limits, same))
	// A kubelet refuses a pod in which one of kubeadm's requests is above the operator's limit.
	for name, limit := range is.Limits {
		if request, set := is.Requests[name]; set && request.Cmp(limit) > 0 {
			delete(is.Requests, name)
		}
	}
}

// systemPKI is the one directory that skeg mounts because a setting names a file in it.
const systemPKI = "/etc/pki"

// volumesOf tells, by path, whether each volume that an instance has for the operator's sake is writable.
func volumesOf(settings config.Component, instance probation.Instance) map[string]bool {
	writable := map[string]bool{}
	if slices.ContainsFunc(containerOf(instance).VolumeMounts, func(m corev1.VolumeMount) bool { return m.MountPath == systemPKI }) {
		writable[systemPKI] = false
	}
	for _, volume := range settings.ExtraVolumes {
		writable[volume.Path] = volume.Writable
	}
	return writable
}

func (e *podEdit) editVolumes() {
	before, after := volumesOf(e.before, e.adopted), volumesOf(e.after, e.current)
	// Even a volume that skeg has had from the start may be new to kubeadm's pod, which can mount one file, or at another path.
	changed := e.changedTexts()
	maps.DeleteFunc(before, func(dir string, writable bool) bool {
		still, wanted := after[dir]
		return wanted && still == writable && mentions(changed, dir)
	})
	for _, dir := range changedKeys(before, after, same) {
		writable, wanted := after[dir]
		at := slices.IndexFunc(e.container.VolumeMounts, func(m corev1.VolumeMount) bool { return m.MountPath == dir })
		switch {
		case wanted && at < 0:
			e.mount(dir, writable)
		case wanted && (writable || before[dir]):
			e.container.VolumeMounts[at].ReadOnly = !writable
		case !wanted && at >= 0 && !e.names(dir) && !slices.Contains(staticpod.TrustStores, dir):
			e.unmount(at)
		}
	}
}

// names reports whether a flag or a variable names a directory, or something in it.
func (e *podEdit) names(dir string) bool {
	texts := slices.Clone(e.line)
	for _, variable := range e.container.Env {
		texts = append(texts, variable.Value)
	}
	return mentions(texts, dir)
}

func mentions(texts []string, dir string) bool {
	return slices.ContainsFunc(texts, func(text string) bool { return strings.Contains(text+"/", dir+"/") })
}

func (e *podEdit) mount(dir string, writable bool) {
	name := "extra-" + digest.Of(dir)[:8]
	source := corev1.VolumeSource{HostPath: &corev1.HostPathVolumeSource{Path: dir, Type: new(corev1.HostPathDirectoryOrCreate)}}
	e.pod.Spec.Volumes = append(e.pod.Spec.Volumes, corev1.Volume{Name: name, VolumeSource: source})
	e.container.VolumeMounts = append(e.container.VolumeMounts, corev1.VolumeMount{Name: name, MountPath: dir, ReadOnly: !writable})
}

func (e *podEdit) unmount(at int) {
	name := e.container.VolumeMounts[at].Name
	e.container.VolumeMounts = slices.Delete(e.container.VolumeMounts, at, at+1)
	for _, c := range slices.Concat(e.pod.Spec.InitContainers, e.pod.Spec.Containers) {
		if slices.ContainsFunc(c.VolumeMounts, func(m corev1.VolumeMount) bool { return m.Name == name }) {
			return
		}
	}
	e.pod.Spec.Volumes = slices.DeleteFunc(e.pod.Spec.Volumes, func(v corev1.Volume) bool { return v.Name == name })
}

func mapped(values []string, f func(string) string) (results []string) {
	for _, value := range values {
		results = append(results, f(value))
	}
	return results
}
