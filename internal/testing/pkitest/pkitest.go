// Package pkitest makes the CAs that an operator might bring. It writes only in a test's temporary directories.
package pkitest

import (
	"crypto"
	"crypto/ecdsa"
	"crypto/elliptic"
	"crypto/rand"
	"crypto/rsa"
	"crypto/x509"
	"crypto/x509/pkix"
	"encoding/pem"
	"os"
	"path/filepath"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/skeg-project/skeg/internal/pki/pki"
)

// CA is a certificate with its key. The zero value signs nothing, so its New makes a root.
type CA struct {
	Cert *x509.Certificate
	Key  crypto.Signer
	// Chain is Cert and those above it, as PEM.
	Chain string
}

// ECDSA returns a new P-256 key.
func ECDSA() crypto.Signer { return must(ecdsa.GenerateKey(elliptic.P256(), rand.Reader)) }

var rsaKeys sync.Map

// RSA returns a key of 2048 bits. Those are slow to generate, so one name always gives the same key.
func RSA(name string) crypto.Signer {
	key, _ := rsaKeys.LoadOrStore(name, sync.OnceValue(func() crypto.Signer { return must(rsa.GenerateKey(rand.Reader, 2048)) }))
	return key.(func() crypto.Signer)()
}

// New returns a CA below ca. Unless an edit says otherwise, it is valid for a year before and after now.
func (ca CA) New(name string, key crypto.Signer, now time.Time, edits ...func(*x509.Certificate)) CA {
	template := &x509.Certificate{
		Subject: pkix.Name{CommonName: name}, NotBefore: now.AddDate(-1, 0, 0), NotAfter: now.AddDate(1, 0, 0),
		KeyUsage: x509.KeyUsageCertSign, BasicConstraintsValid: true, IsCA: true,
	}
	for _, edit := range edits {
		edit(template)
	}
	if ca.Cert == nil {
		ca.Cert, ca.Key = template, key
	}
	der := must(x509.CreateCertificate(rand.Reader, template, ca.Cert, key.Public(), ca.Key))
	return CA{must(x509.ParseCertificate(der)), key, PEM("CERTIFICATE", der) + ca.Chain}
}

// LastCA is an edit that gives a CA a path length of zero.
func LastCA(cert *x509.Certificate) { cert.MaxPathLenZero = true }

// Pair returns the CA in the form that pki.Issue takes.
func (ca CA) Pair() pki.KeyPair { return pki.KeyPair{Cert: ca.Chain, Key: KeyPEM(ca.Key)} }

// KeyPEM encodes a key as PKCS #8.
func KeyPEM(key crypto.PrivateKey) string {
	return PEM("PRIVATE KEY", must(x509.MarshalPKCS8PrivateKey(key)))
}

// PEM encodes one block.
func PEM(kind string, der []byte) string {
	return string(pem.EncodeToMemory(&pem.Block{Type: kind, Bytes: der}))
}

// Files are the contents of a directory, by path.
type Files map[string]string

// With adds a CA's certificate and key, and returns f.
func (f Files) With(name pki.Name, ca CA) Files {
	f[string(name)+".crt"], f[string(name)+".key"] = ca.Chain, KeyPEM(ca.Key)
	return f
}

// Write returns a new directory with the files.
func (f Files) Write(t testing.TB) string {
	dir := t.TempDir()
	for name, content := range f {
		path := filepath.Join(dir, name)
		require.NoError(t, os.MkdirAll(filepath.Dir(path), 0o700))
		require.NoError(t, os.WriteFile(path, []byte(content), 0o600))
	}
	return dir
}

// Parse reads the files as `skegd init --pki` does.
func (f Files) Parse(t testing.TB, now time.Time) (pki.Own, error) {
	files, err := pki.ReadOwn(f.Write(t))
	require.NoError(t, err)
	return files.Parse(now)
}

// Roots returns the roots of a cluster that starts from the files.
func (f Files) Roots(t testing.TB, now time.Time) pki.Roots {
	own, err := f.Parse(t, now)
	require.NoError(t, err)
	roots, err := pki.Origin{Own: own}.NewRoots(now)
	require.NoError(t, err)
	return roots
}

func must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}
