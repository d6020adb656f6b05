package kubeadm

import (
	"maps"
	"path"
	"slices"
	"strings"
	"time"

	"github.com/skeg-project/skeg/internal/model/configdoc"
	"github.com/skeg-project/skeg/internal/model/staticpod"
	"github.com/skeg-project/skeg/pkg/config"
)

const (
	encryptionFlag    = "encryption-provider-config"
	kubeletCAFlag     = "kubelet-certificate-authority"
	shutdownDelayFlag = "shutdown-delay-duration"

	defaultShutdownDelay = config.Duration(5 * time.Second)
)

// added are the flags that skeg may add to kubeadm's, each with what an operator would notice. Those that change nothing, or that
// listCommonDifferences covers, have no text. Any other flag that kubeadm lacks is set to null.
var added = map[config.ComponentName]map[string]string{
	config.ComponentAPIServer: {
		"profiling": "", "tls-min-version": "", "endpoint-reconciler-type": "", staticpod.PortSharingFlag: "",
		encryptionFlag:    "once all nodes are adopted, skeg encrypts Secrets as they are written to etcd",
		kubeletCAFlag:     "once all nodes are adopted, the API server verifies the kubelets' certificates",
		shutdownDelayFlag: "a stopping API server fails /readyz and keeps serving for apiServer.shutdownDelay",
		"shutdown-watch-termination-grace-period": "a stopping API server ends its watches at once",
		"goaway-chance": "the API server now and then asks a busy client to connect again, which spreads clients over the servers",
	},
	config.ComponentControllerManager: delegating,
	config.ComponentScheduler:         delegating,
	config.ComponentEtcd: {
		"initial-cluster": "", "initial-cluster-state": "", "initial-cluster-token": "", "listen-metrics-urls": "",
		"peer-skip-client-san-verification": "", "experimental-peer-skip-client-san-verification": "",
		"listen-client-http-urls":                     "etcd serves /health and /metrics over TLS at port 2381 of the node's address, and only gRPC at 2379",
		"enable-grpc-gateway":                         "etcd has no JSON gateway",
		"quota-backend-bytes":                         "etcd's quota grows from 2 GiB to 8 GiB",
		"watch-progress-notify-interval":              "etcd tells its watches of progress every 5 seconds",
		"experimental-watch-progress-notify-interval": "etcd tells its watches of progress every 5 seconds",
	},
}

// delegating is for the two components that otherwise look the API server's settings up in a ConfigMap.
var delegating = map[string]string{
	"profiling": "", "tls-min-version": "", "secure-port": "", "tls-cert-file": "", "tls-private-key-file": "",
	"authentication-skip-lookup": "", "client-ca-file": "", "requestheader-client-ca-file": "", "requestheader-allowed-names": "",
	"requestheader-username-headers": "", "requestheader-group-headers": "", "requestheader-extra-headers-prefix": "",
	// The ranges matter only with allocate-node-cidrs, which needs the first.
	"cluster-cidr": "", "service-cluster-ip-range": "", "cluster-name": "", flexVolumeFlag: "",
}

// listCommonDifferences lists once what would otherwise be said of several components.
func (d *description) listCommonDifferences() {
	if d.ControlPlane() {
		d.Differs(d.manifestDir(), "the four components get skeg's probes, and those of Kubernetes have --profiling=false unless their manifest sets it")
		d.Differs(d.manifestDir(), "the controller manager and the scheduler serve certificates from the cluster's CA, and no longer their own")
	}
}

func (m *Machine) shutdownDelay() config.Duration {
	delay, err := time.ParseDuration(m.flagOf(config.ComponentAPIServer, shutdownDelayFlag))
	if err != nil {
		return defaultShutdownDelay
	}
	return config.Duration(delay)
}

func (c *carrier) carryFlags() {
	for _, name := range slices.Sorted(maps.Keys(c.given)) {
		c.origins[sectionOf(c.name)+".extraArgs."+name] = c.given[name].where
		if !c.carryEtcdFlag(name) && !c.carryKubernetesFlag(name) {
			c.carryFlag(name)
		}
	}
	for _, name := range slices.Sorted(maps.Keys(c.standard)) {
		if !c.given.has(name) {
			c.lacks(name)
		}
	}
	c.keepAdmission()
}

// carryFlag applies the general rule to one of kubeadm's flags.
func (c *carrier) carryFlag(name string) {
	given, standard := c.given[name], c.standard.last(name)
	reason, owned := configdoc.OwnedFlags(c.name)[name]
	switch {
	case c.isCredential(name):
		if strings.HasSuffix(standard, ".conf") {
			standard = path.Join(Dir, path.Base(standard)) // kubeadm keeps its kubeconfigs above its keys
		}
		for _, value := range given.values {
			if host, _ := c.pod.onHost(value); host != standard {
				c.Refuse(given.where, "--%s is %q, which is not the machine's %s; skeg replaces only that file with its own", name, value, standard)
			}
		}
	case c.standard.has(name) && (owned || len(given.values) == 1) && sameValue(c.given.last(name), standard):
	case owned && standard != "":
		c.Refuse(given.where, "--%s is %q, and skeg would make it %q: %s", name, c.given.last(name), standard, reason)
	case owned:
		c.Refuse(given.where, "--%s cannot be carried over: %s", name, reason)
	default:
		c.carryValues(name)
	}
}

// isCredential reports whether skeg gives the flag one of the files that it renews and rotates.
func (c *carried) isCredential(name string) bool {
	return within(c.standard.last(name), PKIDir) && name != encryptionFlag
}

func (c *carrier) carryValues(name string) {
	for _, value := range c.given[name].values {
		c.ExtraArgs[name] = append(c.ExtraArgs[name], c.carryPaths(name, value))
	}
}

// lacks deals with one of skeg's flags that kubeadm's command does not have.
func (c *carrier) lacks(name string) {
	for variable := range c.pod.env {
		if as, ok := staticpod.FlagOfVariable(c.name, variable); ok && as == name {
			return
		}
	}
	effect, allowed := added[c.name][name]
	reason, owned := configdoc.OwnedFlags(c.name)[name]
	switch {
	case name == "bind-address":
		c.ExtraArgs[name] = config.Arg{"0.0.0.0"}
	case name == "authorization-mode" && c.given.has("authorization-config"), c.given.has("experimental-" + name): // skeg's flag gives way
	case effect != "":
		c.Differs(c.where, "skeg adds --%s: %s", name, effect)
	case allowed:
	case owned:
		c.Refuse(c.pod.atFlag(name), "the command lacks --%s, which skeg always sets: %s", name, reason)
	default:
		c.ExtraArgs[name] = nil
	}
}

// carryKubernetesFlag deals with the exceptions among the flags of Kubernetes' components, and reports whether this is one.
func (c *carrier) carryKubernetesFlag(name string) bool {
	given, value := c.given[name], c.given.last(name)
	switch name {
	case shutdownDelayFlag, "advertise-address": // the documents have fields for these
	case "leader-elect":
		// It is the default, but takes precedence over a configuration file.
		return sameValue(value, "true") && !c.given.has("config")
	case "service-cluster-ip-range", "cluster-cidr":
		return value == "" || slices.Equal(Subnets(value), Subnets(c.standard.last(name)))
	case "bind-address":
		if value != c.standard.last(name) {
			c.ExtraArgs[name] = config.Arg{value}
		}
	case "etcd-servers":
		if urls := items(given.values...); !slices.ContainsFunc(urls, func(url string) bool { return c.reaches(url, staticpod.EtcdClientPort) }) {
			c.Refuse(given.where, "--etcd-servers is %q, which is not this node's member; skeg cannot adopt a cluster with external etcd", urls)
		}
	case "etcd-servers-overrides":
		c.Refuse(given.where, "--%s keeps some objects in an external etcd, which skeg cannot adopt", name)
	case kubeletCAFlag:
		c.Differs(given.where, "the API server stops verifying the kubelets' certificates until all nodes are adopted")
		return false
	case encryptionFlag:
		// A node that has been given back has skeg's own file.
		if host, _ := c.pod.onHost(value); host != EncryptionFile || c.first || c.cluster.APIServer.ExtraArgs[name] != nil {
			c.carryValues(name)
		}
	default:
		return false
	}
	return true
}

// keepAdmission keeps NodeRestriction off where it was off, because skeg adds it to any list of plugins.
func (c *carrier) keepAdmission() {
	const enable, disable, plugin = "enable-admission-plugins", "disable-admission-plugins", "NodeRestriction"
	if enabled := c.ExtraArgs[enable]; len(enabled) > 0 && !slices.Contains(items(slices.Concat(enabled, c.ExtraArgs[disable])...), plugin) {
		c.ExtraArgs[disable] = append(c.ExtraArgs[disable], plugin)
	}
}
