package pki_test

import (
	"crypto/x509"
	"encoding/json"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"k8s.io/client-go/tools/clientcmd"

	"github.com/skeg-project/skeg/internal/pki/pki"
)

var epoch = time.Date(2030, 1, 2, 3, 4, 5, 0, time.UTC)

func newRoots(t *testing.T) pki.Roots {
	t.Helper()
	roots, err := pki.NewRoots(epoch)
	require.NoError(t, err)
	return roots
}

func parse(t *testing.T, pair pki.KeyPair) *x509.Certificate {
	t.Helper()
	cert, err := pair.Certificate()
	require.NoError(t, err)
	return cert
}

func verify(cert *x509.Certificate, ca pki.KeyPair, usage x509.ExtKeyUsage, at time.Time) error {
	_, err := cert.Verify(x509.VerifyOptions{Roots: ca.Pool(), KeyUsages: []x509.ExtKeyUsage{usage}, CurrentTime: at})
	return err
}

func TestRootsSurviveJSON(t *testing.T) {
	roots := newRoots(t)
	text, err := json.Marshal(roots)
	require.NoError(t, err)
	var decoded pki.Roots
	require.NoError(t, json.Unmarshal(text, &decoded))
	assert.Equal(t, roots, decoded)
	assert.NoError(t, decoded.Validate())
	assert.NotEqual(t, roots.SecretsKey, roots.StoreKey)
}

func TestValidateNamesTheDamagedRoot(t *testing.T) {
	for want, damage := range map[string]func(*pki.Roots){
		"CA etcd-ca: the key does not belong":       func(r *pki.Roots) { r.Etcd.Key = r.API.Key },
		"CA kubernetes: the certificate is not PEM": func(r *pki.Roots) { r.Kubernetes.Cert = r.Kubernetes.Cert[:100] },
		"CA skeg-ca: the certificate is not a CA's": func(r *pki.Roots) {
			r.API, _ = pki.Issue(r.API, pki.Request{Client: true, Lifetime: time.Hour}, epoch)
		},
		"service account key":     func(r *pki.Roots) { r.ServiceAccountKey = "" },
		"Secrets has 0 bytes":     func(r *pki.Roots) { r.SecretsKey = nil },
		"store key has 16 bytes,": func(r *pki.Roots) { r.StoreKey = r.StoreKey[:16] },
	} {
		roots := newRoots(t)
		damage(&roots)
		assert.ErrorContains(t, roots.Validate(), want)
	}
}

func TestCertificateIsValidOnAClockThatIsAMinuteBehindAndOnlyForItsUsage(t *testing.T) {
	ca := newRoots(t).API
	pair, err := pki.Issue(ca, pki.Request{CommonName: "ann", Client: true, Lifetime: time.Hour}, epoch)
	require.NoError(t, err)
	cert := parse(t, pair)
	assert.NoError(t, verify(cert, ca, x509.ExtKeyUsageClientAuth, epoch.Add(-time.Minute)))
	assert.Error(t, verify(cert, ca, x509.ExtKeyUsageClientAuth, epoch.Add(time.Hour+time.Second)))
	assert.Error(t, verify(cert, ca, x509.ExtKeyUsageServerAuth, epoch))
}

func TestCertificateNeverOutlivesItsCA(t *testing.T) {
	ca := newRoots(t).API
	request := pki.Request{CommonName: "ann", Client: true, Lifetime: 2 * pki.CALifetime}
	pair, err := pki.Issue(ca, request, epoch)
	require.NoError(t, err)
	assert.Equal(t, parse(t, ca).NotAfter, parse(t, pair).NotAfter)

	_, err = pki.Issue(ca, request, epoch.Add(pki.CALifetime))
	assert.ErrorContains(t, err, "CA skeg-ca expired")
}

func TestIssueRefusesARequestWithoutLifetimeOrUsage(t *testing.T) {
	ca := newRoots(t).API
	_, err := pki.Issue(ca, pki.Request{Client: true}, epoch)
	assert.ErrorContains(t, err, "lifetime must be positive")
	_, err = pki.Issue(ca, pki.Request{Lifetime: time.Hour}, epoch)
	assert.ErrorContains(t, err, "a server, a client or both")
}

func TestAdminKubeconfigIsSelfContainedAndRevocable(t *testing.T) {
	roots := newRoots(t)
	text, err := pki.AdminKubeconfig(pki.FirstKeys(roots), "prod", "https://k8s.example.com:6443", "ann", time.Hour, epoch)
	require.NoError(t, err)
	loaded, err := clientcmd.Load(text)
	require.NoError(t, err)
	assert.Equal(t, "admin@prod", loaded.CurrentContext)

	rest, err := clientcmd.NewDefaultClientConfig(*loaded, nil).ClientConfig()
	require.NoError(t, err)
	assert.Equal(t, "https://k8s.example.com:6443", rest.Host)
	assert.Equal(t, roots.Kubernetes.Cert, string(rest.CAData))
	pair, err := pki.KeyPair{Cert: string(rest.CertData), Key: string(rest.KeyData)}.TLS()
	require.NoError(t, err)
	assert.Equal(t, "CN=ann,O=kubeadm:cluster-admins", pair.Leaf.Subject.String())
	assert.Equal(t, epoch.Add(time.Hour), pair.Leaf.NotAfter)
	assert.NoError(t, verify(pair.Leaf, roots.Kubernetes, x509.ExtKeyUsageClientAuth, epoch))
}
