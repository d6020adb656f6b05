package nodechange

import (
	"context"
	"crypto/x509"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"

	"github.com/skeg-project/skeg/internal/cluster/change"
	"github.com/skeg-project/skeg/internal/model/records"
	"github.com/skeg-project/skeg/internal/node/statedir"
	"github.com/skeg-project/skeg/internal/pki/pki"
	"github.com/skeg-project/skeg/internal/testing/pkitest"
	"github.com/skeg-project/skeg/pkg/config"
)

type nodeInCluster struct{ *fakeNode }

func (nodeInCluster) CachedState(context.Context) statedir.CachedState {
	cluster := config.Cluster{Endpoint: "https://k8s.example.com:6443"}
	cluster.Network.DNSDomain = "cluster.local"
	return statedir.CachedState{Head: &records.Revision{Config: cluster}}
}

func TestANodesOwnNamesKeepToTheCAsNameConstraints(t *testing.T) {
	ca := pkitest.CA{}.New("company", pkitest.ECDSA(), time.Now(), func(c *x509.Certificate) { c.ExcludedDNSDomains = []string{"example.org"} })
	keys := pki.FirstKeys(pkitest.Files{}.With(pki.CA, ca).Roots(t, time.Now()))
	changer, node := newChanger(t)
	changer.Status, changer.Keys = nodeInCluster{node}, func() pki.Keys { return keys }

	_, err := changer.Change(t.Context(), Request{Patch: source("overrides: {apiServer: {certSANs: [a.example.org]}}")})
	assert.ErrorContains(t, err, "name constraints forbid a.example.org")
	assert.True(t, change.Invalid(err))
	assert.Zero(t, node.writes)
	_, err = changer.Change(t.Context(), Request{Patch: source("overrides: {apiServer: {certSANs: [a.example.com]}}"), DryRun: true})
	assert.NoError(t, err)
}
