package server

import (
	"crypto/tls"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/skeg-project/skeg/internal/cluster/peerpb"
	"github.com/skeg-project/skeg/internal/pki/pki"
	"github.com/skeg-project/skeg/internal/testing/pkitest"
)

func TestOnlyAWorkersOwnKeyGetsItsKubeletAToken(t *testing.T) {
	c := startCluster(t)
	c.beginRotation()
	key, member := pkitest.ECDSA(), c.w1.member
	issued, err := pki.SignWorker(c.roots, pki.Node{Name: member.Name, Address: member.Address, ID: member.ID}, key.Public(), time.Hour, time.Now())
	require.NoError(t, err)
	ask := func(as tls.Certificate) error {
		_, err := peerpb.NewPeerServiceClient(c.n1.dial(as)).KubeletToken(t.Context(), &peerpb.KubeletTokenRequest{})
		require.Error(t, err, "this cluster's Kubernetes refuses every request")
		return err
	}
	const refusal = "no worker of the cluster has this key"
	assert.ErrorContains(t, ask(must(tls.X509KeyPair([]byte(issued.Node), []byte(pkitest.KeyPEM(key))))), refusal)
	assert.NotContains(t, ask(c.w1.identity()).Error(), refusal)
}
