package server

import (
	"context"
	"net/netip"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/skeg-project/skeg/internal/cluster/peerpb"
	"github.com/skeg-project/skeg/internal/controllers/reconcile"
	"github.com/skeg-project/skeg/internal/controllers/secrets"
	"github.com/skeg-project/skeg/internal/controllers/unlisted"
	"github.com/skeg-project/skeg/internal/model/records"
)

// hostAddress returns the address with the given last byte in the test's own subnet.
func (c *testCluster) hostAddress(host byte) netip.Addr {
	address := c.n1.member.Address.As4()
	address[3] = host
	return netip.AddrFrom4(address)
}

// restartAt does what `skegd move` and a restart of the daemon would do.
func (n *testNode) restartAt(address netip.Addr) {
	n.stop()
	document := n.Document.Get()
	document.Config.Address, n.member.Address = address, address
	require.NoError(n.cluster.t, n.Document.Set(document.Text, document.Config))
	require.NoError(n.cluster.t, secrets.Prepare(n.Dir.PKI(), n.Seed, n.Keyring.Keys(), &n.cluster.head.Config, &document.Config))
	n.start()
}

func (c *testCluster) state() *records.ClusterState {
	state, err := c.n1.Store.Current(context.Background())
	require.NoError(c.t, err)
	return state
}

func (c *testCluster) awaitAddress(n *testNode) {
	c.eventually(func() bool {
		return c.state().Members[n.member.Name].Address == n.member.Address && n.identity().Leaf.VerifyHostname(n.member.Address.String()) == nil
	}, n.member.Name+" has a record and a certificate for its address")
}

func TestAWorkerMovesOnlyToAFreeAddressAtWhichItAnswers(t *testing.T) {
	c := startCluster(t)
	left := c.n2.member.Address
	c.n2.restartAt(c.hostAddress(12))
	c.awaitAddress(c.n2)
	before := c.state().Members["w1"]

	worker := peerpb.NewPeerServiceClient(c.n1.dial(c.w1.identity()))
	for address, want := range map[string]string{
		c.n1.member.Address.String(): "the cluster has n1 at",
		c.n2.member.Address.String(): "the cluster has n2 at",
		c.hostAddress(13).String():   "w1 does not answer at",
		"10.96.0.1":                  "is inside the cluster's",
		"0.0.0.0":                    "not an address at which peers can reach",
		"k8s.example.com":            "malformed",
	} {
		_, err := worker.Renew(t.Context(), &peerpb.RenewRequest{Address: address})
		assert.ErrorContains(t, err, want, address)
	}
	_, err := peerpb.NewPeerServiceClient(c.n1.dial(c.foreign())).Renew(t.Context(), &peerpb.RenewRequest{Address: c.hostAddress(13).String()})
	assert.Equal(t, codes.NotFound, status.Code(err), "without a registered key")

	c.w1.restartAt(left)
	c.eventually(func() bool {
		issued, _ := reconcile.Current[unlisted.CertificateStatus](t.Context(), c.w1.State)
		return strings.Contains(issued.Error, "still look for the control-plane node n2")
	}, "the worker tells why it has no certificate")
	assert.Equal(t, before, c.state().Members["w1"])

	c.w1.restartAt(c.hostAddress(13))
	c.awaitAddress(c.w1)
	before.Address = c.hostAddress(13)
	assert.Equal(t, before, c.state().Members["w1"], "all but its address stays")
}

func TestAWorkerCorrectsAnAddressThatARestoreHasReverted(t *testing.T) {
	c := startCluster(t)
	c.awaitAddress(c.w1)
	stale := c.w1.member
	stale.Address = c.hostAddress(13)
	require.NoError(t, c.n1.Store.PutFormerMember(t.Context(), stale))
	c.awaitAddress(c.w1)
}
