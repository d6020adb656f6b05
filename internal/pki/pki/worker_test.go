package pki_test

import (
	"crypto/tls"
	"crypto/x509"
	"encoding/json"
	"os"
	"path/filepath"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/skeg-project/skeg/internal/pki/pki"
	"github.com/skeg-project/skeg/pkg/config"
)

func TestPublicRootsHoldNoKey(t *testing.T) {
	public := newRoots(t).Public()
	data, err := json.Marshal(public)
	require.NoError(t, err)
	assert.NotContains(t, string(data), "PRIVATE KEY")
	assert.Empty(t, public.StoreKey)
	assert.Empty(t, public.SecretsKey)
}

func TestAWorkerCanAlwaysShowItsKeyAndAsksWhenItsCertificateIsDue(t *testing.T) {
	const lifetime = 3 * time.Minute
	f := newFixture(t)
	key, id, err := pki.NewWorkerKey()
	require.NoError(t, err)
	w := pki.Worker{Dir: filepath.Join(t.TempDir(), "pki"), Keys: pki.FirstKeys(f.roots.Public()), Key: key, Node: f.node}
	ensure := func(fresh pki.WorkerCertificates, now time.Time) (presented *x509.Certificate, renewAt time.Time) {
		_, renewAt, err := w.Ensure(fresh, lifetime, now)
		require.NoError(t, err)
		pair, err := tls.LoadX509KeyPair(pki.SkegNode.Cert(w.Dir), pki.SkegNode.Key(w.Dir))
		require.NoError(t, err)
		require.Equal(t, id, pki.KeyID(pair.Leaf))
		return pair.Leaf, renewAt
	}

	presented, renewAt := ensure(pki.WorkerCertificates{}, epoch)
	assert.Equal(t, epoch, renewAt, "with no certificate")
	fresh, err := pki.SignWorker(f.roots, f.node, presented.PublicKey, lifetime, epoch)
	require.NoError(t, err)
	presented, renewAt = ensure(fresh, epoch)
	assert.WithinDuration(t, epoch.Add(2*time.Minute), renewAt, time.Second)
	assert.NoError(t, verify(presented, f.roots.API, x509.ExtKeyUsageClientAuth, epoch))
	assert.Equal(t, []string{pki.WorkerGroup}, presented.Subject.Organization)
	assert.Empty(t, presented.DNSNames)

	for _, skew := range []time.Duration{-time.Hour, time.Hour} {
		_, renewAt = ensure(fresh, epoch.Add(skew))
		assert.Equal(t, epoch.Add(skew+lifetime/3), renewAt, "a clock that is off by %s must not make it ask without pause", skew)
	}

	late := epoch.Add(time.Hour)
	_, renewAt = ensure(pki.WorkerCertificates{}, late)
	assert.Equal(t, late, renewAt, "past its expiry")
	require.NoError(t, os.WriteFile(pki.SkegNode.Cert(w.Dir), []byte("damaged"), 0o600))
	_, renewAt = ensure(pki.WorkerCertificates{}, epoch)
	assert.Equal(t, epoch, renewAt, "with a damaged one")
}

func TestAShorterLifetimeTakesEffectAtOnceAndALongerOneAtTheNextRenewal(t *testing.T) {
	f := newFixture(t)
	f.cluster.Certificates.Lifetime = config.Duration(3 * time.Minute)
	assert.Len(t, f.ensure(), len(f.leaves))
	assert.WithinDuration(t, epoch.Add(2*time.Minute), f.renewAt, time.Second)

	f.cluster.Certificates.Lifetime = config.Duration(time.Hour)
	assert.Empty(t, f.ensure())
}

func TestAClientsOldCertificateOutlastsTheConnectionsThatKeepIt(t *testing.T) {
	f := newFixture(t)
	f.cluster.Certificates.Lifetime = config.Duration(3 * time.Minute)
	f.ensure()
	old := f.leaves[pki.Scheduler].Parsed
	f.now = f.renewAt
	assert.Len(t, f.ensure(), len(f.leaves))
	assert.Greater(t, old.NotAfter.Sub(f.now), 5*time.Minute)
}
