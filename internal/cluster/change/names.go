package change

import (
	"time"

	"github.com/skeg-project/skeg/internal/model/records"
	"github.com/skeg-project/skeg/internal/pki/pki"
	"github.com/skeg-project/skeg/pkg/config"
)

// CheckNames fails if the CAs' name constraints forbid a host that a member's certificates need. node is the member's document, or as
// much of it as is known.
func CheckNames(roots pki.Roots, cluster *config.Cluster, member records.Member, node *config.Node) error {
	if member.Worker() {
		return roots.CheckHosts(pki.CA, []string{member.Name, member.Address.String()}, time.Now())
	}
	return roots.CheckNames(cluster, pki.Node{Name: member.Name, Address: member.Address, Balancer: node.Balancer.Address}, node.Overrides, time.Now())
}

// CheckNodeNames refuses a change of a Node document that adds a host which a CA in force may not certify. A node that has such a host
// already can still be changed, so that it can be repaired.
func CheckNodeNames(keys pki.Keys, cluster *config.Cluster, old, next *config.Node) error {
	for _, set := range keys.Sets {
		check := func(node *config.Node) error { return CheckNames(set.Roots, cluster, records.MemberOf("", node), node) }
		if err := check(next); err != nil && check(old) == nil {
			return refuse("nothing was changed, because of %v", err)
		}
	}
	return nil
}

// checkNames refuses a revision that adds a host which the CAs may not certify. All control-plane nodes get the same added hosts.
func checkNames(state *records.ClusterState, next *records.Revision, roots pki.Roots) error {
	members := state.ControlPlane()
	if len(members) == 0 {
		return nil
	}
	check := func(revision *records.Revision) error {
		return CheckNames(roots, &revision.Config, members[0], &config.Node{})
	}
	if err := check(next); err != nil && check(state.Head) == nil {
		return refuse("nothing was changed, because of %v", err)
	}
	return nil
}
