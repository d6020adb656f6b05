package adoption

import (
	"encoding/json"
	"net/netip"
	"slices"
	"strings"

	jsonpatch "github.com/evanphx/json-patch/v5"
	"k8s.io/client-go/tools/clientcmd"
	"k8s.io/kube-proxy/config/v1alpha1"
	"sigs.k8s.io/yaml"

	"github.com/skeg-project/skeg/internal/node/kubeadm"
	"github.com/skeg-project/skeg/pkg/config"
)

// The files of kube-proxy's ConfigMap.
const (
	proxyConfigKey     = "config.conf"
	proxyKubeconfigKey = "kubeconfig.conf"
)

// proxyConfig returns the settings that kube-proxy has been given, for proxy.config. The rest of its ConfigMap goes into a patch.
func (e *examination) proxyConfig(proxy *addon) config.JSON {
	where, configMap := proxy.where("ConfigMap"), proxy.live["ConfigMap"]
	if server := serverIn(dataOf(configMap, proxyKubeconfigKey)); server == e.Endpoint {
		proxy.keepData(proxyConfigKey, proxyKubeconfigKey)
	} else {
		proxy.keepData(proxyConfigKey)
		e.Differs(where, "its server %q is not the endpoint; a patch keeps it, and it will not follow a change of the endpoint", server)
	}

	text := []byte(dataOf(configMap, proxyConfigKey))
	var settings v1alpha1.KubeProxyConfiguration
	if err := yaml.Unmarshal(text, &settings); err != nil {
		e.Refuse(where, "%s cannot be read: %v", proxyConfigKey, err)
		return nil
	}
	if settings.Kind != "KubeProxyConfiguration" {
		e.Refuse(where, "%s is not a KubeProxyConfiguration", proxyConfigKey)
		return nil
	}
	if err := yaml.UnmarshalStrict(text, new(v1alpha1.KubeProxyConfiguration)); err != nil {
		e.Differs(where, "skeg leaves out what kube-proxy ignores in %s: %v", proxyConfigKey, err)
	}
	if subnets := kubeadm.Subnets(settings.ClusterCIDR); len(e.Network.PodSubnets) == 0 {
		e.Network.PodSubnets = subnets
	} else if !slices.Equal(subnets, e.Network.PodSubnets) {
		e.Differs(where, "its clusterCIDR is %q, and skeg's own pods will have network.podSubnets", settings.ClusterCIDR)
	}

	// kubeadm writes every field. One that is as in the empty configuration has its default.
	var empty v1alpha1.KubeProxyConfiguration
	settings.TypeMeta, settings.Winkernel, settings.WindowsRunAsService = empty.TypeMeta, empty.Winkernel, false
	settings.ClientConnection.Kubeconfig, settings.ClusterCIDR, settings.HostnameOverride = "", "", ""
	if settings.Mode == "iptables" {
		settings.Mode = ""
	}
	if address, err := netip.ParseAddr(settings.BindAddress); err == nil && address.IsUnspecified() && address.Is6() == e.Network.ServiceSubnets[0].Addr().Is6() {
		settings.BindAddress = ""
	}
	before, _ := json.Marshal(empty) // these types can always be encoded
	after, _ := json.Marshal(settings)
	given, _ := jsonpatch.CreateMergePatch(before, after)
	if string(given) == "{}" {
		return nil
	}
	return given
}

// serverIn returns the server of a kubeconfig's current context, or "".
func serverIn(kubeconfig string) string {
	loaded, err := clientcmd.Load([]byte(kubeconfig))
	if err != nil {
		return ""
	}
	if current := loaded.Contexts[loaded.CurrentContext]; current != nil && loaded.Clusters[current.Cluster] != nil {
		return strings.TrimSuffix(loaded.Clusters[current.Cluster].Server, "/")
	}
	return ""
}
