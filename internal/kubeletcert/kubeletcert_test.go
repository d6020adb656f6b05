package kubeletcert

import (
	"crypto/ed25519"
	"crypto/x509/pkix"
	"net"
	"net/netip"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	"go.uber.org/zap"
	certificatesv1 "k8s.io/api/certificates/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/rest"
	"k8s.io/client-go/util/cert"

	"github.com/skeg-project/skeg/internal/kubetest"
)

var members = []Member{{"1", "a", netip.MustParseAddr("192.0.2.1")}, {"2", "b", netip.MustParseAddr("192.0.2.2")}}

// ask is a client request from a token of member 1, or with an address a serving request from node a.
func ask(t *testing.T, node, address string, names ...string) requestSpec {
	spec := requestSpec{
		SignerName: certificatesv1.KubeAPIServerClientKubeletSignerName, Usages: []certificatesv1.KeyUsage{"digital signature", "client auth"},
		Username: bootstrapPrefix + tokenID("1"), Groups: []string{Group, memberGroup("1")},
	}
	var ips []net.IP
	if address != "" {
		ips, spec.Usages[1], spec.SignerName = []net.IP{net.ParseIP(address)}, "server auth", certificatesv1.KubeletServingSignerName
		spec.Username, spec.Groups = nodePrefix+"a", []string{nodesGroup}
	}
	_, key, err := ed25519.GenerateKey(nil)
	require.NoError(t, err)
	spec.Request, err = cert.MakeCSR(key, &pkix.Name{CommonName: nodePrefix + node, Organization: []string{nodesGroup}}, names, ips)
	require.NoError(t, err)
	return spec
}

func TestOnlyAMembersOwnRequestsPass(t *testing.T) {
	require.NoError(t, judge(ask(t, "a", ""), members))
	require.NoError(t, judge(ask(t, "a", "192.0.2.1", "a"), members))
	sameTokenID, moreUsages := ask(t, "a", ""), ask(t, "a", "")
	sameTokenID.Groups[1] = memberGroup("2")
	moreUsages.Usages = append(moreUsages.Usages, "server auth")
	for why, spec := range map[string]requestSpec{
		"token of member b":   ask(t, "b", ""),
		"token of member a":   sameTokenID,
		"no member":           ask(t, "c", ""),
		"names a host":        ask(t, "a", "", "a"),
		"usages":              moreUsages,
		"kubelet of member b": ask(t, "b", "192.0.2.2"),
		"names 192.0.2.2":     ask(t, "a", "192.0.2.2"),
		`names "kubernetes"`:  ask(t, "a", "192.0.2.1", "a", "kubernetes"),
	} {
		require.ErrorContains(t, judge(spec, members), why)
	}
}

func TestATokenIsRenewedAndItsRequestApproved(t *testing.T) {
	ctx, server := t.Context(), kubetest.Start(t)
	c, err := New(server)
	require.NoError(t, err)
	token, first, err := c.BootstrapToken(ctx, "1")
	require.NoError(t, err)
	again, second, err := c.BootstrapToken(ctx, "1")
	require.NoError(t, err)
	require.Regexp(t, `^[a-z0-9]{6}\.[a-z0-9]{16}$`, token)
	require.Equal(t, token, again)
	require.Greater(t, second, first)

	spec := ask(t, "a", "")
	server.Impersonate = rest.ImpersonationConfig{UserName: spec.Username, Groups: append(spec.Groups, "system:masters")}
	kubelet, err := New(server)
	require.NoError(t, err)
	_, err = kubelet.api.SigningRequests.Create(ctx, &signingRequest{ObjectMeta: metav1.ObjectMeta{Name: "r"}, Spec: spec})
	require.NoError(t, err)
	updates := make(chan []Member)
	go func() { _ = c.Approve(ctx, updates, zap.NewNop()) }()
	updates <- nil
	updates <- members
	require.Eventually(t, func() bool {
		csr, err := c.api.SigningRequests.Get(ctx, "r")
		return err == nil && decided(csr)
	}, time.Minute, 20*time.Millisecond)
}
