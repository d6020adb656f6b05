package kubeadm

import (
	"cmp"
	"encoding/json"
	"maps"
	"reflect"
	"regexp"
	"slices"
	"strings"

	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"sigs.k8s.io/yaml"

	"github.com/skeg-project/skeg/internal/model/configdoc"
	"github.com/skeg-project/skeg/internal/model/kubeletconfig"
	"github.com/skeg-project/skeg/internal/model/versions"
	"github.com/skeg-project/skeg/internal/pki/pki"
	"github.com/skeg-project/skeg/pkg/config"
)

const (
	// dropInFile has a node's own settings. The kubelet reads the files of its working directory that end like this one.
	dropInFile = "node.conf"
	// readsDropIns is the first minor whose kubelet has --config-dir without further ado.
	readsDropIns versions.Minor = 30
)

// fixedSettings are those that skeg needs to be as kubeadm leaves them. Each can be a flag or a field.
var fixedSettings = []struct{ flag, field, want, why string }{
	{"healthz-bind-address", "healthzBindAddress", "127.0.0.1", "skeg checks the kubelet's health there"},
	{"healthz-port", "healthzPort", "10248", "skeg checks the kubelet's health there"},
	{"port", "port", "10250", "skeg expects the kubelet at its usual port"},
	{"client-ca-file", "authentication.x509.clientCAFile", pki.CA.Cert(PKIDir), "the API server signs in with a certificate from the cluster's CA"},
	{"register-node", "registerNode", "true", "skeg waits for the Node that the kubelet registers"},
	{"root-dir", "", KubeletDir, "skeg's kubelet keeps its state there, and would lose the running pods"},
	{"tls-cert-file", "tlsCertFile", "", "the kubelet must serve a certificate that skeg issues, which the API server verifies"},
	{"tls-private-key-file", "tlsPrivateKeyFile", "", "the kubelet must serve a certificate that skeg issues, which the API server verifies"},
}

// zeroSettings are fields that kubeadm writes although they say nothing. So are the durations "0s" at the top level.
const zeroSettings = `
authentication: {webhook: {cacheTTL: 0s}, x509: {}}
authorization: {webhook: {cacheAuthorizedTTL: 0s, cacheUnauthorizedTTL: 0s}}
crashLoopBackOff: {}
memorySwap: {}
logging: {flushFrequency: 0, verbosity: 0, options: {json: {infoBufferSize: "0"}, text: {infoBufferSize: "0"}}}
`

var (
	isCarriedVariable = regexp.MustCompile(`^((?i:(https?|all|no)_proxy)|GO(DEBUG|GC|MAXPROCS|MEMLIMIT)|SSL_CERT_(FILE|DIR))$`).MatchString
	// isUnitVariable matches what systemd sets, and what kubeadm's unit builds the command from.
	isUnitVariable = regexp.MustCompile(`^(PATH|PWD|HOME|USER|LOGNAME|SHELL|TERM|LANG(UAGE)?|INVOCATION_ID|JOURNAL_STREAM|NOTIFY_SOCKET|(LC|SYSTEMD|MEMORY_PRESSURE|WATCHDOG|KUBELET)_.*)$`).MatchString
)

// kubelet returns the kubelet's flags and variables, and the whole configuration that it should have under skeg.
func (d *description) kubelet() (*carried, object) {
	given, stray := d.Kubelet.Command.flags()
	for _, w := range stray {
		d.Refuse(w.where, "the kubelet's argument %q is not a flag, and skeg passes only flags", w.text)
	}
	own := newCarried(config.ComponentKubelet, KubeletUnit, given)
	text, _ := d.read(d.Kubelet.ConfigPath) // Read has reported a failure
	lines, settings := outlineOf(d.Kubelet.ConfigPath, text), objectOf(d.Kubelet.Config)
	d.origins["kubelet"], d.origins["criSocket"], d.origins["staticPodPath"] = KubeletUnit, lines.at("containerRuntimeEndpoint"), lines.at("staticPodPath")
	for field := range settings {
		d.origins["kubelet.config."+field] = lines.at(field)
	}
	replaced := d.checkFixedSettings(given, settings, lines)
	for name, f := range given {
		if !slices.Contains(replaced, name) {
			own.ExtraArgs[name] = f.values
		}
	}
	// A node's own values become flags, which an override can have.
	if id := textAt(settings, "providerID"); id != "" && !given.has("provider-id") {
		own.ExtraArgs["provider-id"] = config.Arg{id}
	}
	delete(settings, "providerID")
	if given.has("pod-infra-container-image") {
		d.Differs(KubeletUnit, "--pod-infra-container-image is dropped, because kubelets from 1.35 on refuse it; the runtime chooses that image")
	}
	if !given.has("node-ip") {
		d.Differs(KubeletUnit, "skeg adds --node-ip, so the Node's address no longer follows the machine's")
	}
	d.carryKubeletEnv(own)
	return own, d.wantedSettings(settings, given)
}

// checkFixedSettings refuses what skeg cannot leave as it is, and removes the fields that skeg sets. It returns the flags that are not
// to be carried over.
func (d *description) checkFixedSettings(given flags, settings object, lines *outline) (replaced []string) {
	for _, s := range fixedSettings {
		steps := strings.Split(s.field, ".")
		name, value, where := s.field, textAt(settings, s.field), lines.at(steps...)
		if given.has(s.flag) {
			name, value, where = "--"+s.flag, given.last(s.flag), KubeletUnit
		}
		if value != "" && !sameValue(strings.TrimSuffix(value, "/"), s.want) {
			d.Refuse(where, "%s is %q, which cannot be carried over: %s", name, value, s.why)
		}
		unstructured.RemoveNestedField(settings, steps...)
		replaced = append(replaced, s.flag)
	}
	for field := range configdoc.OwnedKubeletFields() {
		unstructured.RemoveNestedField(settings, strings.Split(field, ".")...)
	}
	replaced = append(replaced, "config-dir", "pod-infra-container-image", "rotate-server-certificates")
	return slices.AppendSeq(replaced, maps.Keys(configdoc.OwnedFlags(config.ComponentKubelet)))
}

func (d *description) carryKubeletEnv(own *carried) {
	var lost []string
	for _, entry := range d.Kubelet.Command.Env {
		switch name, value, _ := strings.Cut(entry, "="); {
		case isCarriedVariable(name):
			own.Env[name] = value
		case !isUnitVariable(name):
			lost = append(lost, name)
		}
	}
	if len(lost) > 0 {
		d.Differs(KubeletUnit, "the variables %q are not carried over, in case they are secret; put those that the kubelet needs in kubelet.env", lost)
	}
}

// wantedSettings returns the configuration under which skeg's kubelet behaves as kubeadm's does.
func (d *description) wantedSettings(settings object, given flags) object {
	maps.DeleteFunc(settings, func(_ string, value any) bool { return value == "0s" })
	settings = without(settings, objectOf([]byte(zeroSettings)))
	if address := textAt(settings, "address"); address == d.node.Address.String() {
		delete(settings, "address") // skeg's default
	} else {
		settings["address"] = cmp.Or(address, "0.0.0.0")
	}

	// Where kubeadm's file is silent, these of skeg's defaults are not the kubelet's.
	standard := d.sharedSettings(nil)
	delete(standard, "clusterDNS")
	delete(standard, "clusterDomain")
	standard["cgroupDriver"] = "cgroupfs"
	if d.exists("/run/systemd/resolve/resolv.conf") {
		standard["resolvConf"] = "/etc/resolv.conf"
	}
	switch {
	case settings["tlsMinVersion"] != nil || given.has("tls-min-version"):
	case settings["tlsCipherSuites"] != nil || given.has("tls-cipher-suites"):
		standard["tlsMinVersion"] = "VersionTLS12" // the suites are that version's
	default:
		d.Differs(d.Kubelet.ConfigPath, "the kubelet accepts only TLS 1.3")
	}
	d.Differs(d.Kubelet.ConfigPath, "the kubelet serves a certificate from the cluster's CA, which skeg issues or approves")
	delete(settings, "serverTLSBootstrap")
	return kubeletconfig.Merge(standard, settings)
}

// sharedSettings returns the configuration that a kubelet.config gives all kubelets.
func (d *description) sharedSettings(settings config.JSON) object {
	text, _ := kubeletconfig.Cluster(&config.Cluster{Network: d.cluster.Network, Kubelet: config.Kubelet{Config: settings}}) // they have been validated
	return objectOf(text)
}

// addDropIn gives a later node's kubelet the settings in which it differs from the cluster's.
func (d *description) addDropIn(own *carried, want object) {
	shared := d.sharedSettings(d.cluster.Kubelet.Config)
	if want["address"] == nil && shared["address"] != nil {
		want["address"] = d.node.Address.String() // in a drop-in, null would mean all addresses
	}
	patch := patchFrom(shared, want)
	if patch == nil {
		return
	}
	patch = patchFrom(beneath(patch, shared), want)
	fields := slices.Sorted(maps.Keys(patch))
	if version := cmp.Or(d.facts.KubeletVersion, d.cluster.Kubelet.Version, d.cluster.Kubernetes.Version); !version.IsZero() && versions.MinorOf(version) < readsDropIns {
		d.Refuse(d.Kubelet.ConfigPath, "%q differ from the cluster's, and a kubelet before %s cannot have settings of its own under skeg", fields, readsDropIns)
	}
	d.checkSettings(patch)
	patch["apiVersion"], patch["kind"] = kubeletconfig.APIVersion, kubeletconfig.Kind
	text, _ := yaml.Marshal(patch) // what was decoded can be encoded again
	own.ExtraArgs["config-dir"], own.ExtraFiles[dropInFile] = config.Arg{"."}, string(text)
}

// checkSettings validates a drop-in as if it were a kubelet.config. A Node document has it only as text.
func (d *description) checkSettings(settings object) {
	text, _ := json.Marshal(object{ // what was decoded can be encoded again
		"apiVersion": config.APIVersion, "kind": config.KindCluster, "name": "any", "endpoint": "https://localhost", "kubelet": object{"config": settings},
	})
	_, err := configdoc.ParseCluster(configdoc.Source{Text: text})
	d.refuseProblems(config.KindNode, err)
}

// patchFrom returns the merge patch that turns have into want, or nil if they are the same.
func patchFrom(have, want object) object {
	patch := object{}
	for key := range have {
		if _, stays := want[key]; !stays {
			patch[key] = nil
		}
	}
	for key, value := range want {
		inner, isMapping := value.(object)
		old, wasMapping := have[key].(object)
		switch {
		case reflect.DeepEqual(have[key], value):
		case isMapping && wasMapping:
			patch[key] = patchFrom(old, inner)
		default:
			patch[key] = value
		}
	}
	if len(patch) == 0 {
		return nil
	}
	return patch
}

// without returns settings without the values that are in zeros, and without the mappings of zeros that are then empty.
func without(settings, zeros object) object {
	out := maps.Clone(settings)
	for key, zero := range zeros {
		inner, isMapping := out[key].(object)
		if innerZeros, ok := zero.(object); ok && isMapping {
			inner = without(inner, innerZeros)
			out[key] = inner
		}
		if isMapping && len(inner) == 0 || reflect.DeepEqual(out[key], zero) {
			delete(out, key)
		}
	}
	return out
}
