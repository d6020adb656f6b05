// Package kubeletconfig renders the KubeletConfiguration from three layers: skeg's defaults, the operator's settings,
// and the node-specific fields that skeg owns. Later layers win. It is pure.
package kubeletconfig

import (
	"encoding/json"
	"fmt"
	"net/netip"
	"slices"

	"sigs.k8s.io/yaml"

	"github.com/skeg-project/skeg/internal/model/component"
	"github.com/skeg-project/skeg/pkg/config"
)

// The type of a KubeletConfiguration in every supported release.
const (
	APIVersion = "kubelet.config.k8s.io/v1beta1"
	Kind       = "KubeletConfiguration"
)

// Inputs are the parts of the Cluster document that the configuration depends on. They exclude skeg's defaults, so that
// upgrading to a skeg with other defaults restarts no kubelet.
type Inputs struct {
	// Config is the operator's kubelet.config.
	Config         config.JSON
	DNSDomain      string
	ServiceSubnets []config.Subnet
}

// Node is what differs from one node to the next. A field that is empty is left out.
type Node struct {
	StaticPodPath, CRISocket, ClientCAFile string
	// ResolvConf and Address are defaults: the operator's settings win.
	ResolvConf         string
	Address            netip.Addr
	Healthz            netip.AddrPort
	RotateCertificates bool
	// Taints are registered together with those that the operator's registerWithTaints lists.
	Taints []config.Taint
}

// Cluster returns, in canonical form, the configuration that all kubelets share.
func Cluster(c *config.Cluster) (config.JSON, error) {
	settings, err := decode(c.Kubelet.Config)
	if err != nil {
		return nil, fmt.Errorf("reading kubelet.config: %w", err)
	}
	return json.Marshal(Merge(defaults(c.Network.DNSDomain, c.Network.ServiceSubnets), settings, identity()))
}

// Render returns a node's configuration file. The inputs come from a validated Cluster.
func Render(in Inputs, n Node) string {
	settings, _ := decode(in.Config) // validation admits only a mapping
	// What was decoded from JSON can be encoded again.
	text, _ := yaml.Marshal(Merge(defaults(in.DNSDomain, in.ServiceSubnets), n.defaults(), settings, n.owned(settings), identity()))
	return string(text)
}

func identity() object { return object{"apiVersion": APIVersion, "kind": Kind} }

// defaults returns skeg's defaults. It may only use fields that the oldest supported kubelet has.
func defaults(dnsDomain string, serviceSubnets []config.Subnet) object {
	servers := []string{}
	for _, subnet := range serviceSubnets {
		// Validation refuses a subnet that is too small to have the address.
		if address, err := component.DNSAddress(subnet); err == nil {
			servers = append(servers, address.String())
		}
	}
	return object{
		"authentication":     object{"anonymous": object{"enabled": false}, "webhook": object{"enabled": true}},
		"authorization":      object{"mode": "Webhook"},
		"cgroupDriver":       "systemd",
		"clusterDNS":         servers,
		"clusterDomain":      dnsDomain,
		"readOnlyPort":       0,
		"serverTLSBootstrap": true,
		"tlsMinVersion":      "VersionTLS13",
	}
}

func (n Node) defaults() object {
	out := object{}
	if n.ResolvConf != "" {
		out["resolvConf"] = n.ResolvConf
	}
	if n.Address.IsValid() {
		out["address"] = n.Address.String()
	}
	return out
}

func (n Node) owned(settings object) object {
	out := object{"rotateCertificates": n.RotateCertificates}
	if n.StaticPodPath != "" {
		out["staticPodPath"] = n.StaticPodPath
	}
	if n.CRISocket != "" {
		out["containerRuntimeEndpoint"] = n.CRISocket
	}
	if n.ClientCAFile != "" {
		out["authentication"] = object{"x509": object{"clientCAFile": n.ClientCAFile}}
	}
	if n.Healthz.IsValid() {
		out["healthzBindAddress"], out["healthzPort"] = n.Healthz.Addr().String(), n.Healthz.Port()
	}
	if len(n.Taints) > 0 {
		out["registerWithTaints"] = n.taints(settings)
	}
	return out
}

// taints merges the node's taints into the operator's registerWithTaints. The node's taint replaces one with the same
// key and effect, because the API server refuses a Node with duplicates.
func (n Node) taints(settings object) []any {
	shared, _ := settings["registerWithTaints"].([]any)
	all := slices.Clone(shared)
	for _, taint := range n.Taints {
		all = append(slices.DeleteFunc(all, func(item any) bool {
			other, _ := item.(object)
			return other["key"] == taint.Key && other["effect"] == taint.Effect
		}), taint)
	}
	return all
}
