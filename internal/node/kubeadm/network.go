package kubeadm

import (
	"cmp"
	"net/netip"
	"slices"

	utilnet "k8s.io/utils/net"

	"github.com/skeg-project/skeg/pkg/config"
)

// network returns the cluster's address plan. The manifests take precedence over the facts.
func (d *description) network() config.Network {
	given, _ := d.Kubelet.Command.flags()
	known := d.facts.Network
	n := config.Network{
		ServiceSubnets: d.subnetsIn(config.ComponentAPIServer, "service-cluster-ip-range", "network.serviceSubnets", known.ServiceSubnets),
		PodSubnets:     d.subnetsIn(config.ComponentControllerManager, "cluster-cidr", "network.podSubnets", known.PodSubnets),
		DNSDomain:      cmp.Or(given.last("cluster-domain"), textAt(objectOf(d.Kubelet.Config), "clusterDomain"), known.DNSDomain, "cluster.local"),
	}
	if len(n.ServiceSubnets) == 0 {
		n.ServiceSubnets = Subnets("10.96.0.0/12")
	}
	if len(n.PodSubnets) > 0 || !d.ControlPlane() {
		return n
	}
	for _, service := range n.ServiceSubnets {
		n.PodSubnets = append(n.PodSubnets, d.unusedSubnet(service))
	}
	d.Differs(d.manifestOf(config.ComponentControllerManager), "kubeadm has no pod subnet, and skeg needs one, so network.podSubnets is a stand-in, %s; no node gets a range "+
		"from it, but set it to your CNI's range before you change or upgrade kube-proxy, which tells pods' traffic by it", n.PodSubnets)
	return n
}

func (d *description) subnetsIn(name config.ComponentName, flag, field string, otherwise []config.Subnet) []config.Subnet {
	p, found := d.pod(name)
	if !found || p.flags.last(flag) == "" {
		return otherwise
	}
	d.origins[field] = p.atFlag(flag)
	return Subnets(p.flags.last(flag))
}

// Subnets reads a list with commas as Kubernetes does, which ignores host bits and leading zeros. It leaves out what is no subnet: a
// component that was given that would not run.
func Subnets(list string) (subnets []config.Subnet) {
	for _, item := range items(list) {
		if _, network, err := utilnet.ParseCIDRSloppy(item); err == nil {
			subnets = append(subnets, netip.MustParsePrefix(network.String()))
		}
	}
	return slices.Compact(subnets)
}

// unusedSubnet returns a subnet of a service subnet's family that holds neither Services nor this node.
func (d *description) unusedSubnet(service config.Subnet) config.Subnet {
	candidates := Subnets("10.244.0.0/16,172.30.0.0/16,100.96.0.0/16,fd00:10:244::/56,fd01:10:244::/56,fd02:10:244::/56")
	// Each of the two can rule out only one candidate.
	return candidates[slices.IndexFunc(candidates, func(candidate config.Subnet) bool {
		return candidate.Addr().Is4() == service.Addr().Is4() && !candidate.Contains(service.Addr()) && !candidate.Contains(d.Address)
	})]
}
