package handback

import (
	"maps"
	"net/netip"
	"path"
	"regexp"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"

	"github.com/skeg-project/skeg/internal/model/staticpod"
	"github.com/skeg-project/skeg/internal/node/kubeadm"
	"github.com/skeg-project/skeg/internal/node/probation"
	"github.com/skeg-project/skeg/internal/pkg/cmdline"
	"github.com/skeg-project/skeg/internal/pki/pki"
	"github.com/skeg-project/skeg/pkg/config"
)

// changes compares what skeg first ran for a component with what it runs now.
type changes struct {
	name             config.ComponentName
	adopted, current probation.Instance
	// before and after are the operator's settings, as Extras returns them.
	before, after config.Component
	// flags has the new values of the flags that have changed. A flag that has been removed has none.
	flags map[string]config.Arg
}

func (p *plan) changesOf(name config.ComponentName) changes {
	c := changes{name: name, current: p.Current[name], adopted: p.Current[name], flags: map[string]config.Arg{}}
	if adopted, found := p.Adopted[name]; found {
		c.adopted = adopted
	}
	before, after := settingsOf(c.adopted), settingsOf(c.current)
	if name == config.ComponentKubelet {
		takeDropIns(before)
		takeDropIns(after)
	}
	if !maps.Equal(before.ExtraFiles, after.ExtraFiles) {
		// The files may refer to one another, so all flags move to FilesDir together.
		before.ExtraFiles = nil
	}
	c.before, c.after = Extras(name, before, false), Extras(name, after, p.Encrypts)

	for _, flag := range c.changedFlags() {
		c.flags[flag] = p.valuesOf(c, flag)
	}
	for _, variable := range c.changedEnv() {
		p.refuseSkegsKeys(name, "the variable "+variable, c.after.Env[variable])
	}
	for _, file := range slices.Sorted(maps.Keys(after.ExtraFiles)) {
		text, at := p.withKubeadmsKeys(after.ExtraFiles[file]), path.Join(FilesDir(name), file)
		p.refuseSkegsKeys(name, "the file "+file, text)
		if p.write(at, []byte(text), secret) {
			p.Differs(at, "it will be written from the extraFiles of %s", name)
		}
	}
	return c
}

// settingsOf returns the operator's settings of an instance, with the node's overrides.
func settingsOf(instance probation.Instance) config.Component {
	shared, own := instance.Settings.Inputs.Custom, instance.OverrideValues
	return config.Component{
		ExtraArgs: union(shared.ExtraArgs, own.ExtraArgs), ExtraFiles: union(shared.ExtraFiles, own.ExtraFiles), Env: union(shared.Env, own.Env),
		Resources: config.Resources{
			Requests: union(shared.Resources.Requests, own.Resources.Requests), Limits: union(shared.Resources.Limits, own.Resources.Limits),
		},
		ExtraVolumes: slices.Concat(shared.ExtraVolumes, own.ExtraVolumes),
	}
}

func containerOf(instance probation.Instance) corev1.Container {
	return instance.Pod.Pod.Spec.Containers[0]
}

// linkedFlags has, for a flag, the one whose default skeg adjusts to it.
var linkedFlags = map[string]string{"authorization-config": "authorization-mode", "disable-admission-plugins": "enable-admission-plugins"}

// changedFlags names the flags that the operator has changed, and those that follow from such a change.
func (c changes) changedFlags() []string {
	names := changedKeys(c.before.ExtraArgs, c.after.ExtraArgs, slices.Equal)
	for _, variable := range c.changedEnv() {
		if flag, ok := staticpod.FlagOfVariable(c.name, variable); ok {
			names = append(names, flag)
		}
	}
	for _, name := range slices.Clone(names) {
		if linked, found := linkedFlags[name]; found {
			names = append(names, linked)
		}
		if stable := strings.TrimPrefix(name, experimental); c.name == config.ComponentEtcd {
			names = append(names, stable, experimental+stable) // etcd refuses to be given both
		}
	}
	was, is := c.adopted.Settings.Inputs, c.current.Settings.Inputs
	if !slices.Equal(was.PodSubnets, is.PodSubnets) {
		names = append(names, "cluster-cidr", "allocate-node-cidrs")
	}
	if !slices.Equal(was.ServiceSubnets, is.ServiceSubnets) {
		names = append(names, "service-cluster-ip-range")
	}
	if was.ShutdownDelay != is.ShutdownDelay {
		names = append(names, "shutdown-delay-duration")
	}
	return slices.Compact(slices.Sorted(slices.Values(names)))
}

func (c changes) changedEnv() []string { return changedKeys(c.before.Env, c.after.Env, same) }

// changedTexts returns the new values of the flags, variables and files that have changed.
func (c changes) changedTexts() []string {
	texts := slices.Concat(slices.Collect(maps.Values(c.flags))...)
	for _, name := range c.changedEnv() {
		texts = append(texts, c.after.Env[name])
	}
	for _, name := range changedKeys(c.before.ExtraFiles, c.after.ExtraFiles, same) {
		texts = append(texts, c.after.ExtraFiles[name])
	}
	return texts
}

// skegOnly lists the flags whose defaults work only under skeg.
var skegOnly = []string{"kubelet-certificate-authority", "flex-volume-plugin-dir", encryptionFlag, etcdMetricsFlag}

// valuesOf returns the values with which a flag runs now. A flag that the operator has taken out has skeg's default, which matters:
// without --authorization-mode, an API server would allow everything.
func (p *plan) valuesOf(c changes, flag string) config.Arg {
	given, set := c.after.ExtraArgs[flag]
	if slices.Contains(skegOnly, flag) || flag == configDirFlag {
		p.refuseSkegsKeys(c.name, "--"+flag, given...)
		return given
	}
	values := cmdline.Line(containerOf(c.current).Args).Get(flag)
	for i, value := range values {
		if values[i] = withPaths(value, c.name, c.after.ExtraFiles); !set {
			values[i] = p.withKubeadmsKeys(value)
		}
	}
	p.refuseSkegsKeys(c.name, "--"+flag, values...)
	return values
}

// withKubeadmsKeys replaces the paths of skeg's keys and kubeconfigs with kubeadm's, where kubeadm has such a file.
func (p *plan) withKubeadmsKeys(text string) string {
	var pairs []string
	for _, file := range []pki.File{pki.ControllerManagerKubeconfig, pki.SchedulerKubeconfig} {
		pairs = append(pairs, file.Path(p.PKI), file.Path(kubeadm.Dir))
	}
	for _, file := range []pki.File{pki.ServiceAccountKey, pki.ServiceAccountPublicKey} {
		pairs = append(pairs, file.Path(p.PKI), file.Path(kubeadm.PKIDir))
	}
	for _, name := range append([]pki.Name{pki.APIServerKubeletClient, pki.FrontProxyClient}, authorities...) {
		pairs = append(pairs, name.Cert(p.PKI), name.Cert(kubeadm.PKIDir), name.Key(p.PKI), name.Key(kubeadm.PKIDir))
	}
	return strings.NewReplacer(pairs...).Replace(text)
}

func (p *plan) refuseSkegsKeys(name config.ComponentName, what string, texts ...string) {
	if strings.Contains(strings.Join(texts, "\n"), p.PKI+"/") {
		p.Refuse(string(name), "%s names a file in %s, which goes away with skeg; put a copy in extraFiles and name that, or remove the setting", what, p.PKI)
	}
}

// adoptedAddress returns the address that the node had when it was adopted.
func (n Node) adoptedAddress() netip.Addr {
	if kubelet, found := n.Adopted[config.ComponentKubelet]; found && !n.Original.Address.IsValid() {
		text, _ := staticpod.AddressOf(&kubelet.Pod.Pod)
		address, _ := netip.ParseAddr(text)
		return address
	}
	return n.Original.Address
}

// addressLike matches an address by itself, or as the host of a URL.
var addressLike = regexp.MustCompile(`^[0-9a-fA-F:]+$|\[[0-9a-fA-F:]+\]|\d+\.\d+\.\d+\.\d+`)

// moved replaces the node's first address with its present one.
func (n Node) moved(text string) string {
	old, present := n.adoptedAddress(), n.Document.Address
	return addressLike.ReplaceAllStringFunc(text, func(match string) string {
		bare := strings.Trim(match, "[]")
		if address, err := netip.ParseAddr(bare); err != nil || address != old || old == present {
			return match
		}
		return strings.Replace(match, bare, present.String(), 1)
	})
}

func union[V any](under, over map[string]V) map[string]V {
	all := map[string]V{}
	maps.Copy(all, under)
	maps.Copy(all, over)
	return all
}

// changedKeys returns, in order, the keys that have been added, removed or given another value.
func changedKeys[V any](before, after map[string]V, equal func(a, b V) bool) []string {
	return slices.DeleteFunc(slices.Sorted(maps.Keys(union(before, after))), func(key string) bool {
		a, was := before[key]
		b, is := after[key]
		return was == is && equal(a, b)
	})
}

func same[V comparable](a, b V) bool { return a == b }
