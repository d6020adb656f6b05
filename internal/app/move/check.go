package move

import (
	"context"
	"errors"
	"net"
	"net/netip"
	"slices"
	"strings"
	"syscall"
	"time"

	skegv1 "github.com/skeg-project/skeg/api/skeg/v1"
	"github.com/skeg-project/skeg/internal/app/setup"
	"github.com/skeg-project/skeg/internal/cluster/change"
	"github.com/skeg-project/skeg/internal/cluster/clients"
	"github.com/skeg-project/skeg/internal/model/component"
	"github.com/skeg-project/skeg/internal/model/records"
	"github.com/skeg-project/skeg/internal/model/staticpod"
	"github.com/skeg-project/skeg/internal/pki/pki"
	"github.com/skeg-project/skeg/pkg/config"
)

const dialTimeout = 3 * time.Second

// check validates the new address against the node's cached state. The cluster checks the address again when the daemon reports
// it.
func (n *node) check(ctx context.Context, next *config.Node) error {
	from := n.document.Config.Address
	// A conflict in the cached state is only fatal while the machine has its old address. Without that address the daemon
	// cannot start, so it could never learn that the other node has gone.
	if err := records.CheckAddress(n.cached.Members, next.Name, next.Address); err != nil && hasAddress(from) {
		return refuse("%v; if that is done, start skegd once, so that it learns of it", err)
	}
	for _, other := range n.others() {
		if other.Address.IsLoopback() != next.Address.IsLoopback() {
			return refuse("%s and %s at %s could not reach each other: one is a loopback address", next.Address, other.Name, other.Address)
		}
	}
	if n.worker() && pki.IsAPIServerName(&n.cached.Head.Config, next.Address.String()) {
		return refuse("%s stands for the API servers, so a worker cannot have it", next.Address)
	}
	if err := n.checkNames(next); err != nil {
		return err
	}
	if err := n.checkPorts(next); err != nil {
		return err
	}
	// Refuse a copy of a running node. Two machines that ran as the same etcd member could both vote.
	if original, err := clients.ServerCertificate(ctx, netip.AddrPortFrom(from, skegv1.Port)); err == nil && original.Subject.SerialNumber == n.seed.MemberID {
		return refuse("%s still runs at %s, so this state directory is a copy; stop the original for good, or run `skegd reset` here and join as a new node",
			next.Name, from)
	}
	if n.worker() {
		return nil
	}
	// etcd keeps running after its daemon stops. If this machine still has the old address, the etcd there is this node's own
	// and not a copy's.
	if original, err := clients.ServerCertificate(ctx, staticpod.EtcdClientPort.At(from)); err == nil && original.Subject.CommonName == next.Name && !hasAddress(from) {
		return refuse("the etcd of %s still runs at %s, so this state directory is a copy; turn that machine off first", next.Name, from)
	}
	return n.checkEtcd(ctx)
}

// checkNames refuses an address that the CAs may not certify. The check needs their keys, so the control plane does it for a worker.
func (n *node) checkNames(next *config.Node) error {
	if n.worker() {
		return nil
	}
	keys, err := n.dir.Keys(n.seed)
	if err != nil {
		return err
	}
	return change.CheckNodeNames(keys, &n.cached.Head.Config, &n.document.Config, next)
}

// checkSecondary allows a secondary address to be changed or removed, but not added. Only the running cluster can tell whether
// its daemons support one.
func (n *node) checkSecondary(next *config.Node) error {
	switch address := next.SecondaryAddress; {
	case !address.IsValid():
		return nil
	case !n.document.Config.SecondaryAddress.IsValid():
		return refuse("this node has no secondaryAddress to move; add one with `skegctl patch --local` while skegd runs")
	case !hasAddress(address):
		return refuse("the secondaryAddress %s is not an address of this machine; give the new one, or none, with --secondary-address", address)
	case n.worker() && pki.IsAPIServerName(&n.cached.Head.Config, address.String()):
		return refuse("%s stands for the API servers, so a worker cannot have it", address)
	}
	if err := records.CheckAddress(n.cached.Members, next.Name, next.SecondaryAddress); err != nil {
		return refuse("%v", err)
	}
	return nil
}

// hasAddress reports whether this machine has an address. Tests replace it, because every machine has all loopback addresses.
var hasAddress = func(address netip.Addr) bool {
	return !errors.Is(setup.CheckPorts(netip.AddrPortFrom(address, 0)), syscall.EADDRNOTAVAIL)
}

// checkPorts checks that the node's ports are free at the new address. It skips the ports that the node's own components may be
// listening on.
func (n *node) checkPorts(next *config.Node) error {
	// A kubelet may be told to listen on every address.
	own := []netip.AddrPort{staticpod.KubeletPort.At(next.Address)}
	for _, name := range component.Of(next) {
		record, _, err := n.epoch().Pod(name).Read()
		if err != nil {
			return err
		}
		for _, container := range record.Current.Pod.Pod.Spec.Containers {
			for _, port := range container.Ports {
				address, _ := netip.ParseAddr(port.HostIP) // an invalid address matches nothing
				own = append(own, staticpod.Port(port.ContainerPort).At(address))
			}
		}
	}
	wanted := slices.DeleteFunc(setup.Listeners(next), func(at netip.AddrPort) bool { return at.Addr() != next.Address || slices.Contains(own, at) })
	if err := setup.CheckPorts(wanted...); err != nil {
		return refuse("%v", err)
	}
	return nil
}

// checkEtcd makes sure that etcd will have a quorum to accept the member's new address. Members that all moved at once would
// never find each other.
func (n *node) checkEtcd(ctx context.Context) error {
	membership, _, err := n.epoch().EtcdMembership().Read()
	if err != nil {
		return err
	}
	if !membership.Voter {
		return refuse("this node has not finished joining etcd; run `skegctl node remove %s` and `skegd reset`, and join it again", n.document.Config.Name)
	}
	voters := 1
	var unreachable []string
	for _, other := range n.others() {
		if !other.Voter {
			continue
		}
		voters++
		dialer := net.Dialer{Timeout: dialTimeout}
		if conn, err := dialer.DialContext(ctx, "tcp", staticpod.EtcdClientPort.At(other.Address).String()); err != nil {
			unreachable = append(unreachable, other.Name+" at "+other.Address.String())
		} else {
			conn.Close()
		}
	}
	if voters-len(unreachable) <= voters/2 {
		return refuse("etcd needs a quorum to move a member, and there is no answer from %s; start them first. If they have new addresses too, "+
			"keep a snapshot outside the state directory, and restore it with `skegd reset` and `skegd init --from-snapshot`", strings.Join(unreachable, " or "))
	}
	return ctx.Err()
}

func (n *node) checkControlPlane(address netip.Addr) error {
	switch {
	case !address.IsValid():
		return nil
	case !n.worker():
		return refuse("--control-plane is for workers: a control-plane node learns of the others from etcd")
	case !address.IsGlobalUnicast() && !address.IsLoopback(), address.Zone() != "":
		return refuse("%s is not an address at which a control-plane node can be reached", address)
	}
	return nil
}
