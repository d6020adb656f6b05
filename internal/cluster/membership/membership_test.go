package membership

import (
	"net/netip"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/skeg-project/skeg/internal/cluster/change"
	"github.com/skeg-project/skeg/internal/model/configdoc"
	"github.com/skeg-project/skeg/internal/model/records"
	"github.com/skeg-project/skeg/internal/node/statedir"
	"github.com/skeg-project/skeg/internal/pki/pki"
	"github.com/skeg-project/skeg/pkg/config"
)

func address(host int) netip.Addr { return netip.AddrFrom4([4]byte{192, 0, 2, byte(host)}) }

func controlPlane(name string, host int) records.Member {
	return records.Member{ID: "id-" + name, Name: name, Address: address(host), Role: config.RoleControlPlane, Voter: true}
}

func worker(name string, host int) records.Member {
	return records.Member{ID: "id-" + name, Name: name, Address: address(host), Role: config.RoleWorker, Kubelet: true, Key: "key-" + name}
}

func parseNode(t *testing.T, fields string) *config.Node {
	node, err := configdoc.ParseNode(configdoc.Source{Text: []byte("{apiVersion: skeg.dev/v1, kind: Node, " + fields + "}")})
	require.NoError(t, err)
	return node
}

// newCluster returns the manager of n1, and a state in which n1, n2, n3 and w1 are online. The endpoint is host 100.
func newCluster(t *testing.T) (*Manager, *records.ClusterState) {
	cluster, err := configdoc.ParseCluster(configdoc.Source{Text: []byte(
		`{apiVersion: skeg.dev/v1, kind: Cluster, name: test, endpoint: "https://192.0.2.100:6443", kubernetes: {version: 1.34.3}}`)})
	require.NoError(t, err)
	state := records.NewClusterState()
	state.Head, state.Baseline.Revision = &records.Revision{Summary: records.Summary{Number: 1}, Config: *cluster}, 1
	for _, member := range []records.Member{controlPlane("n1", 1), controlPlane("n2", 2), controlPlane("n3", 3), worker("w1", 11)} {
		state.Members[member.Name], state.Online[member.Name], state.Reports[member.Name] = member, true, records.Report{}
	}
	keys := func() pki.Keys { return pki.FirstKeys(pki.Roots{}) }
	return &Manager{Self: *parseNode(t, "name: n1, address: 192.0.2.1"), Seed: statedir.Seed{MemberID: "id-n1"}, Keys: keys}, state
}

// assertError expects no error if want is empty. Otherwise it expects an error of the given kind that contains want.
func assertError(t *testing.T, err error, kind func(error) bool, want string) {
	t.Helper()
	if want == "" {
		assert.NoError(t, err)
	} else if assert.ErrorContains(t, err, want) {
		assert.True(t, kind(err), "the error has the wrong type: %#v", err)
	}
}

func TestAMemberIsFoundByNameOrAddress(t *testing.T) {
	_, state := newCluster(t)
	for _, key := range []string{"n2", "192.0.2.2"} {
		member, err := Find(state.Members, key)
		require.NoError(t, err)
		assert.Equal(t, "n2", member.Name)
	}
	_, err := Find(state.Members, "n9")
	assertError(t, err, change.Invalid, `there is no node "n9"; the cluster has [n1 n2 n3 w1]`)
}
