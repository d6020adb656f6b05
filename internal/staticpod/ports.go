package staticpod

import (
	"net/netip"

	"github.com/skeg-project/skeg/internal/plan"
	"github.com/skeg-project/skeg/pkg/config"
)

// Port is one that a component listens on, at the node's address.
type Port uint16

// The ports.
const (
	EtcdClientPort Port = 2379
	EtcdPeerPort   Port = 2380
	// EtcdHTTPPort is apart from the client port because only then does etcd let gRPC calls finish when it stops.
	EtcdHTTPPort          Port = 2381
	APIServerPort         Port = 6443
	ControllerManagerPort Port = 10257
	SchedulerPort         Port = 10259
)

// At returns the port at an address.
func (p Port) At(address netip.Addr) netip.AddrPort { return netip.AddrPortFrom(address, uint16(p)) }

// URL returns the port's URL at an address.
func (p Port) URL(address netip.Addr) string { return "https://" + p.At(address).String() }

// ReadyURL returns where a component tells whether it is ready. The balancer has no such place.
func ReadyURL(name config.ComponentName, address netip.Addr) (string, bool) {
	switch name {
	case config.ComponentEtcd:
		return EtcdHTTPPort.URL(address) + "/readyz", true
	case config.ComponentAPIServer:
		return APIServerPort.URL(address) + "/readyz", true
	case config.ComponentControllerManager:
		return ControllerManagerPort.URL(address) + "/healthz", true
	case config.ComponentScheduler:
		return SchedulerPort.URL(address) + "/readyz", true
	default:
		return "", false
	}
}

// BalancedAPIServer returns where the node's own clients reach the API servers.
func BalancedAPIServer(node *config.Node) netip.AddrPort {
	return Port(node.Balancer.APIServerPort).At(node.Balancer.Address)
}

// BalancedEtcd returns where the node's own clients reach etcd.
func BalancedEtcd(node *config.Node) netip.AddrPort {
	return Port(node.Balancer.EtcdPort).At(node.Balancer.Address)
}

func listeners(name config.ComponentName, node *config.Node) []netip.AddrPort {
	at := node.Address
	switch name {
	case config.ComponentEtcd:
		return []netip.AddrPort{EtcdClientPort.At(at), EtcdPeerPort.At(at), EtcdHTTPPort.At(at)}
	case config.ComponentAPIServer:
		return []netip.AddrPort{APIServerPort.At(at)}
	case config.ComponentControllerManager:
		return []netip.AddrPort{ControllerManagerPort.At(at)}
	case config.ComponentScheduler:
		return []netip.AddrPort{SchedulerPort.At(at)}
	default:
		return []netip.AddrPort{BalancedAPIServer(node), BalancedEtcd(node)}
	}
}

// Listeners returns every address that the node's components listen on.
func Listeners(node *config.Node) []netip.AddrPort {
	var all []netip.AddrPort
	for _, name := range plan.Components {
		all = append(all, listeners(name, node)...)
	}
	return all
}
