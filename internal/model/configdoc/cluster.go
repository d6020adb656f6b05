package configdoc

import (
	"fmt"
	"net/netip"
	"net/url"
	"reflect"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"time"

	"k8s.io/apimachinery/pkg/util/validation"

	skegv1 "github.com/skeg-project/skeg/api/skeg/v1"
	"github.com/skeg-project/skeg/internal/model/staticpod"
	"github.com/skeg-project/skeg/internal/model/versions"
	"github.com/skeg-project/skeg/pkg/config"
)

// DefaultVersion is the Kubernetes version of a new Cluster that names none. An existing cluster keeps its version.
var DefaultVersion = config.Version{Major: 1, Minor: 37, Patch: 2}

// The bounds of certificates.lifetime.
const (
	minLifetime = time.Minute
	maxLifetime = 5 * 365 * 24 * time.Hour
)

func defaultCluster() *config.Cluster {
	return &config.Cluster{
		Network: config.Network{
			PodSubnets:     []config.Subnet{netip.MustParsePrefix("10.244.0.0/16")},
			ServiceSubnets: []config.Subnet{netip.MustParsePrefix("10.96.0.0/12")},
			DNSDomain:      "cluster.local",
		},
		Kubernetes:   config.Kubernetes{Version: DefaultVersion, ImageRepository: versions.Registry},
		APIServer:    config.APIServer{ShutdownDelay: config.Duration(5 * time.Second)},
		Etcd:         config.Etcd{Snapshots: config.Snapshots{Every: config.Duration(6 * time.Hour), Keep: 20}},
		Kubelet:      config.Kubelet{ControlPlaneTaint: true},
		Certificates: config.Certificates{Lifetime: config.Duration(365 * 24 * time.Hour)},
		Proxy:        config.Builtin{Enabled: true},
		CoreDNS:      config.Builtin{Enabled: true},
		Rollout: config.Rollout{
			StepTimeout:           config.Duration(5 * time.Minute),
			MinReady:              config.Duration(time.Second),
			OnFailure:             config.OnFailureRollback,
			Emulate:               true,
			PrePull:               true,
			MaxUnavailableWorkers: 1,
			Drain:                 config.Drain{Enabled: true, Timeout: config.Duration(5 * time.Minute)},
		},
	}
}

// ParseCluster reads and validates a Cluster document, and fills in its defaults.
func ParseCluster(src Source) (*config.Cluster, error) {
	cluster, _, err := load(src, (*checker).cluster)
	return cluster, err
}

// ParseNewCluster is ParseCluster for a cluster that does not exist yet. It also refuses an unsupported version, and an
// endpoint that only pods can reach. An existing cluster may keep either, because another release of skeg accepted it.
func ParseNewCluster(src Source) (*config.Cluster, error) {
	cluster, c, err := load(src, (*checker).cluster)
	if err != nil {
		return nil, err
	}
	if err := versions.Supported(cluster.Kubernetes); err != nil {
		c.failf(path{"kubernetes", "version"}, "%v", err)
	}
	c.outsideEndpoint(cluster)
	if tagged, named := versions.EtcdInImage(cluster.Etcd.Image); named && cluster.Etcd.Version.IsZero() {
		c.require(tagged.Minor == versions.LinkedEtcd.Minor, path{"etcd", "image"}, "is etcd %s: set etcd.version to that too", tagged)
	}
	if err := c.err(); err != nil {
		return nil, err
	}
	return cluster, nil
}

// CheckClusterChange validates next as the successor of old, in a cluster whose nodes have the given addresses.
func CheckClusterChange(old *config.Cluster, next Source, nodes []netip.Addr) error {
	cluster, c, err := load(next, (*checker).cluster)
	if err != nil {
		return err
	}
	unchanged(c, path{"name"}, old.Name, cluster.Name, "kubeconfigs and nodes know the cluster by it")
	unchanged(c, path{"network", "serviceSubnets"}, fmt.Sprint(old.Network.ServiceSubnets), fmt.Sprint(cluster.Network.ServiceSubnets),
		"existing Services and the API servers' certificates hold addresses from it")
	unchanged(c, path{"network", "dnsDomain"}, old.Network.DNSDomain, cluster.Network.DNSDomain,
		"running pods and issued certificates hold names in it")
	if cluster.Endpoint != old.Endpoint || whyInside(old) == "" {
		c.outsideEndpoint(cluster)
	}
	c.vipOutsideNodes(cluster, nodes)
	for _, subnet := range subnetsOf(cluster.Network) {
		for _, address := range nodes {
			c.require(!subnet.Contains(address), subnet.path, "%s contains the node address %s: choose a range that no node is in", subnet, address)
		}
	}
	return c.err()
}

var clusterName = regexp.MustCompile(`^[A-Za-z0-9][A-Za-z0-9._-]*$`)

func (c *checker) cluster() *config.Cluster {
	cluster := defaultCluster()
	if !c.decodeInto(reflect.ValueOf(cluster), config.KindCluster) {
		return nil
	}
	c.require(cluster.Name != "" || c.partial, path{"name"}, "is required")
	if cluster.Name != "" {
		c.require(len(cluster.Name) <= validation.DNS1123LabelMaxLength && clusterName.MatchString(cluster.Name), path{"name"},
			"%s is not a name: use up to 63 letters, digits, '.', '_' and '-', starting with a letter or digit", quote(cluster.Name))
	}
	c.endpoint(cluster.Endpoint)
	c.vip(cluster)
	c.network(cluster)
	c.versions(cluster)
	c.etcdVersion(cluster.Etcd)
	c.require(isRepository(cluster.Kubernetes.ImageRepository), path{"kubernetes", "imageRepository"},
		"must be a registry and an optional path, with no scheme or tag, such as mirror.example.com:5000/k8s")
	c.components(nil, cluster.Component)
	c.notNegative(path{"apiServer", "shutdownDelay"}, cluster.APIServer.ShutdownDelay)
	c.snapshots(&cluster.Etcd.Snapshots)
	cluster.Kubelet.Config = c.kubeletConfig(path{"kubelet", "config"}, cluster.Kubelet.Config)
	c.pools(cluster)
	c.builtin(path{"proxy"}, cluster.Proxy)
	c.builtin(path{"coreDNS"}, cluster.CoreDNS)
	c.addons(cluster.Addons)
	c.rollout(cluster.Rollout)
	if delay, timeout := cluster.APIServer.ShutdownDelay, cluster.Rollout.StepTimeout; timeout > 0 && delay > timeout {
		c.failf(c.lastWritten(path{"apiServer", "shutdownDelay"}, path{"rollout", "stepTimeout"}),
			"apiServer.shutdownDelay (%s) must not be longer than rollout.stepTimeout (%s)", delay, timeout)
	}
	lifetime := cluster.Certificates.Lifetime.Std()
	c.require(lifetime >= minLifetime && lifetime <= maxLifetime, path{"certificates", "lifetime"}, "must be from 1m to %.0fh, which is five years", maxLifetime.Hours())
	c.metrics(cluster.Metrics)
	if keyType := cluster.ServiceAccounts.KeyType; keyType != "" {
		oneOf(c, path{"serviceAccounts", "keyType"}, keyType, string(config.KeyTypeECDSA), string(config.KeyTypeRSA))
	}
	return cluster
}

// metrics refuses a component's port, which skegd could take while the component restarts.
func (c *checker) metrics(metrics config.Metrics) {
	fullest := &config.Node{Role: config.RoleControlPlane, Executor: config.ExecutorKubelet}
	taken := metrics.Port == skegv1.Port || slices.ContainsFunc(staticpod.Listeners(fullest), func(at netip.AddrPort) bool {
		return at.Port() == metrics.Port
	})
	c.require(metrics.Port == 0 || !taken, path{"metrics", "port"}, "%d is the port of skeg's API or of a component: choose another, such as 10270", metrics.Port)
}

func (c *checker) endpoint(endpoint string) {
	const example = "such as https://k8s.example.com:6443"
	p := path{"endpoint"}
	u, err := url.Parse(endpoint)
	switch {
	case endpoint == "":
		c.require(c.partial, p, "is required: the URL at which clients reach the API servers, %s", example)
	case err != nil || u.Scheme != "https" || u.Hostname() == "":
		c.failf(p, "must be an https URL, %s", example)
	case u.User != nil || u.Path != "" && u.Path != "/" || strings.ContainsAny(endpoint, "?#"):
		c.failf(p, "must have only a host and a port, %s", example)
	case !isHost(u.Hostname()) || strings.Contains(u.Hostname(), ":") != strings.HasPrefix(u.Host, "["):
		c.failf(p, "%s is not a host name or an IP address; an IPv6 address goes in brackets", quote(u.Hostname()))
	case u.Port() != "" || strings.HasSuffix(u.Host, ":"):
		port, err := strconv.ParseUint(u.Port(), 10, 16)
		c.require(err == nil && port > 0, p, "%s is not a port from 1 to 65535", quote(u.Port()))
	}
}

// outsideEndpoint refuses an endpoint that works only once the cluster's own network and DNS are up.
func (c *checker) outsideEndpoint(cluster *config.Cluster) {
	why := whyInside(cluster)
	c.require(why == "", path{"endpoint"}, "%s, so only pods can reach it: use the name or address of a control-plane node, or of a balancer in front of them", why)
}

// whyInside explains why the endpoint is reachable only from inside the cluster. It returns "" for any other endpoint.
func whyInside(cluster *config.Cluster) string {
	u, err := url.Parse(cluster.Endpoint)
	if err != nil {
		return ""
	}
	host := strings.ToLower(u.Hostname())
	if host == "kubernetes" || host == "kubernetes.default" || strings.HasSuffix(host, ".svc") || strings.HasSuffix(host, ".svc."+cluster.Network.DNSDomain) {
		return host + " is the name of a Service"
	}
	if address, err := netip.ParseAddr(host); err == nil {
		for _, subnet := range subnetsOf(cluster.Network) {
			if subnet.Contains(address.Unmap()) {
				return fmt.Sprintf("%s is in %s (%s)", host, subnet.path, subnet)
			}
		}
	}
	return ""
}

// isHost accepts an IP address or a DNS name. Digits and dots alone are a mistyped address, not a name.
func isHost(host string) bool {
	if address, err := netip.ParseAddr(host); err == nil {
		return address.Zone() == ""
	}
	return strings.Trim(host, "0123456789.") != "" && len(validation.IsDNS1123Subdomain(strings.ToLower(host))) == 0
}

// DefaultVersionFor returns the Kubernetes version of a new cluster whose document names none. That is DefaultVersion,
// unless kubelet.version, or that of a pool, is too old for DefaultVersion under the version skew policy.
func DefaultVersionFor(src Source) config.Version {
	doc, err := parseOne(src)
	if err != nil {
		return DefaultVersion
	}
	return (&checker{root: doc.root}).defaultVersion()
}

func (c *checker) defaultVersion() config.Version {
	version := defaultVersionWith(c.root.get("kubelet").get("version"))
	for _, pool := range c.root.get("pools").list() {
		if suited := defaultVersionWith(pool.get("kubelet").get("version")); suited.Compare(version) < 0 {
			version = suited
		}
	}
	return version
}

func defaultVersionWith(held *node) config.Version {
	if held.isEmpty() {
		return DefaultVersion
	}
	kubelet, err := config.ParseVersion(held.text)
	newest := versions.Waypoint(versions.MinorOf(kubelet)+versions.MaxKubeletSkew, nil)
	if err != nil || newest.Minor >= DefaultVersion.Minor || versions.Supported(config.Kubernetes{Version: newest}) != nil {
		return DefaultVersion
	}
	return newest
}

func (c *checker) versions(cluster *config.Cluster) {
	if c.root.get("kubernetes").get("version").isEmpty() {
		if c.partial {
			return
		}
		cluster.Kubernetes.Version = c.defaultVersion()
	}
	plane := cluster.Kubernetes.Version
	c.require(plane.Major == 1, path{"kubernetes", "version"}, "%s is not a Kubernetes release such as %s", plane, DefaultVersion)
	c.heldVersion(path{"kubelet", "version"}, cluster.Kubelet.Version, plane)
}

func (c *checker) etcdVersion(etcd config.Etcd) {
	if etcd.Version.IsZero() {
		return
	}
	p := path{"etcd", "version"}
	if err := versions.SupportedEtcd(etcd.Version); err != nil {
		c.failf(p, "%v", err)
	} else if tagged, named := versions.EtcdInImage(etcd.Image); named && tagged != etcd.Version {
		c.failf(c.lastWritten(path{"etcd", "image"}, p), "etcd.image is etcd %s, and etcd.version is %s: leave the image's tag out, so that it follows the version", tagged, etcd.Version)
	}
}

// heldVersion checks a version at which kubelets are held against the version skew policy.
func (c *checker) heldVersion(field path, kubelet, plane config.Version) {
	if plane.Major != 1 || kubelet.IsZero() {
		return
	}
	switch p := c.lastWritten(path{"kubernetes", "version"}, field); {
	case kubelet.Compare(plane) > 0:
		c.failf(p, "%s %s is newer than kubernetes.version %s: it can only hold kubelets back", field, kubelet, plane)
	case kubelet.Major != plane.Major || plane.Minor-kubelet.Minor > versions.MaxKubeletSkew:
		c.failf(p, "%s %s is too old for Kubernetes %s: kubelets may lag by %d minor versions", field, kubelet, plane, versions.MaxKubeletSkew)
	}
}

func (c *checker) rollout(rollout config.Rollout) {
	p := path{"rollout"}
	c.notNegative(p.to("minReady"), rollout.MinReady)
	if c.require(rollout.StepTimeout > 0, p.to("stepTimeout"), "must be longer than zero") && rollout.MinReady >= rollout.StepTimeout {
		c.failf(c.lastWritten(p.to("minReady"), p.to("stepTimeout")),
			"minReady (%s) must be shorter than stepTimeout (%s), or no step could succeed", rollout.MinReady, rollout.StepTimeout)
	}
	c.notNegative(p.to("rebootTimeout"), rollout.RebootTimeout)
	c.notNegative(p.to("soak"), rollout.Soak)
	if rollout.Soak > 0 && !rollout.Emulate {
		c.failf(c.lastWritten(p.to("soak"), p.to("emulate")), "soak (%s) keeps a new minor emulated, so it needs emulate to be true", rollout.Soak)
	}
	c.windows(p.to("windows"), rollout.Windows.Items())
	c.rolloutChecks(p.to("checks"), rollout.Checks.Items())
	oneOf(c, p.to("onFailure"), rollout.OnFailure, string(config.OnFailureRollback), string(config.OnFailurePause))
	c.require(rollout.MaxUnavailableWorkers > 0, p.to("maxUnavailableWorkers"), "must be at least 1")
	drain, timeout, grace := rollout.Drain, p.to("drain", "timeout"), p.to("drain", "gracePeriod")
	c.require(drain.GracePeriod >= 0 && drain.GracePeriod.Std()%time.Second == 0, grace, "must be whole seconds, or 0 for each pod's own")
	if c.require(drain.Timeout > 0, timeout, "must be longer than zero") && drain.GracePeriod >= drain.Timeout {
		c.failf(c.lastWritten(grace, timeout),
			"gracePeriod (%s) must be shorter than timeout (%s), or a pod that used it would fail the drain", drain.GracePeriod, drain.Timeout)
	}
}
