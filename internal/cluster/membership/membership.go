// Package membership decides which nodes belong to the cluster. It admits, moves and removes nodes, puts workers in pools, and
// checks that etcd can do without a member before that member is taken down.
//
// It runs on control-plane nodes. It writes the member records and join tokens in etcd, removes etcd members, and cordons
// and drains Nodes. A request that is wrong in itself fails with a *change.Refusal. One that the cluster's present state
// forbids fails with a *BlockedError.
package membership

import (
	"slices"

	"go.uber.org/zap"

	"github.com/skeg-project/skeg/internal/cluster/change"
	"github.com/skeg-project/skeg/internal/cluster/clients"
	"github.com/skeg-project/skeg/internal/cluster/store"
	"github.com/skeg-project/skeg/internal/k8s/drain"
	"github.com/skeg-project/skeg/internal/k8s/nodes"
	"github.com/skeg-project/skeg/internal/model/configdoc"
	"github.com/skeg-project/skeg/internal/model/records"
	"github.com/skeg-project/skeg/internal/node/statedir"
	"github.com/skeg-project/skeg/internal/pki/pki"
	"github.com/skeg-project/skeg/pkg/config"
)

// shownNodes is how many node names an error lists.
const shownNodes = 20

// Manager changes the cluster's membership on behalf of one control-plane node.
type Manager struct {
	// Self is that node. Only the fields that cannot change while its daemon runs are read.
	Self    config.Node
	Seed    statedir.Seed
	Keys    func() pki.Keys
	Store   *store.Store
	Clients *clients.Clients
	Nodes   *nodes.Client
	Drainer *drain.Drainer
	Log     *zap.Logger
	// ReadNode parses the Node document of a joining node, and validates it against the cluster's configuration.
	ReadNode func(*configdoc.Source, *config.Cluster, ...change.Field) (statedir.NodeDocument, error)

	joins joinQueue
}

// selfMember returns this node's member record, which etcd may not have yet.
func (m *Manager) selfMember() records.Member {
	self := records.MemberOf(m.Seed.MemberID, &m.Self)
	self.Voter = true
	return self
}

// Find returns the member with the given name or address.
func Find(members map[string]records.Member, nameOrAddress string) (records.Member, error) {
	if member, found := members[nameOrAddress]; found {
		return member, nil
	}
	var names []string
	for _, member := range members {
		if member.Address.String() == nameOrAddress {
			return member, nil
		}
		names = append(names, member.Name)
	}
	if slices.Sort(names); len(names) > shownNodes {
		names = append(names[:shownNodes], "…")
	}
	return records.Member{}, refuse("there is no node %q; the cluster has %v", nameOrAddress, names)
}
