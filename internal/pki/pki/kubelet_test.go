package pki

import (
	"crypto"
	"crypto/tls"
	"crypto/x509"
	"net/netip"
	"os"
	"path/filepath"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/skeg-project/skeg/pkg/config"
)

func TestAKubeletsPairsAreReplacedOnlyByPairsFromTheExpectedCA(t *testing.T) {
	now, dir, cluster := time.Now(), t.TempDir(), &config.Cluster{}
	oldCA, err := newCA("old", now)
	require.NoError(t, err)
	ca, err := newCA("new", now)
	require.NoError(t, err)
	signer := func(ca KeyPair) KubeletSigner {
		return func(pair KubeletPair, key crypto.PublicKey) (string, error) {
			return SignKubelet(ca, cluster, Node{Name: "w1", Address: netip.MustParseAddr("10.0.0.5")}, pair, key, now)
		}
	}
	current := func(pair KubeletPair) string { return filepath.Join(KubeletDir.Path(dir), string(pair)+"-current.pem") }
	load := func(pair KubeletPair) *x509.Certificate {
		loaded, err := tls.LoadX509KeyPair(current(pair), current(pair))
		require.NoError(t, err)
		return loaded.Leaf
	}

	require.NoError(t, ReplaceKubeletPairs(dir, ca, signer(ca)))
	assert.NoDirExists(t, KubeletDir.Path(dir), "a kubelet without pairs requests them itself")
	require.NoError(t, os.Mkdir(KubeletDir.Path(dir), 0o700))
	old, err := Issue(oldCA, Request{Client: true, Lifetime: time.Hour}, now)
	require.NoError(t, err)
	for _, pair := range []KubeletPair{KubeletClientPair, KubeletServingPair} {
		dated := filepath.Join(KubeletDir.Path(dir), string(pair)+"-2026-01-01-00-00-00.pem")
		require.NoError(t, os.WriteFile(dated, []byte(old.Cert+old.Key), 0o600))
		require.NoError(t, os.Symlink(dated, current(pair)))
	}
	before := load(KubeletClientPair)

	require.ErrorIs(t, ReplaceKubeletPairs(dir, ca, signer(oldCA)), ErrOtherIssuer)
	assert.Equal(t, before, load(KubeletClientPair))

	cluster.ControllerManager.ExtraArgs = map[string]config.Arg{"cluster-signing-kubelet-serving-cert-file": {"own.crt"}}
	require.NoError(t, ReplaceKubeletPairs(dir, ca, signer(ca)))
	assert.Equal(t, before, load(KubeletServingPair), "an operator's own signer is left alone")
	client := load(KubeletClientPair)

	cluster.ControllerManager.ExtraArgs = nil
	require.NoError(t, ReplaceKubeletPairs(dir, ca, signer(ca)))
	assert.Equal(t, client, load(KubeletClientPair))
	for pair, use := range map[KubeletPair]x509.VerifyOptions{
		KubeletClientPair:  {Roots: ca.Pool(), KeyUsages: []x509.ExtKeyUsage{x509.ExtKeyUsageClientAuth}},
		KubeletServingPair: {Roots: ca.Pool(), DNSName: "10.0.0.5"},
	} {
		cert := load(pair)
		_, err := cert.Verify(use)
		require.NoError(t, err, pair)
		assert.Equal(t, "CN=system:node:w1,O=system:nodes", cert.Subject.String())
		assert.Len(t, cert.ExtKeyUsage, 1)
		assert.Empty(t, cert.DNSNames)
		assert.NotEqual(t, KeyID(before), KeyID(cert))
		_, err = os.Readlink(current(pair))
		require.NoError(t, err, "the kubelet could not renew %s", pair)
	}
	files, err := os.ReadDir(KubeletDir.Path(dir))
	require.NoError(t, err)
	assert.Len(t, files, 4, "the old keys are gone")
}
