package token

import (
	"crypto/tls"
	"crypto/x509"
	"errors"
	"fmt"
	"slices"

	"github.com/skeg-project/skeg/internal/pki/pki"
)

// TLS returns a client configuration that trusts only the token's cluster. The server must present a certificate that
// the pinned CA signed, followed by that CA. No host name is checked, because any control-plane node may answer.
func (t Token) TLS() *tls.Config {
	return &tls.Config{
		MinVersion: tls.VersionTLS13,
		// The usual check needs the CA beforehand. VerifyConnection takes its place.
		InsecureSkipVerify: true,
		VerifyConnection:   func(state tls.ConnectionState) error { return t.verify(state.PeerCertificates) },
	}
}

func (t Token) verify(chain []*x509.Certificate) error {
	pinned := slices.IndexFunc(chain, func(cert *x509.Certificate) bool { return pki.Fingerprint(cert) == t.CA })
	// The pinned CA must not be the first certificate. A certificate that is its own root would verify without any signature check.
	if pinned < 1 {
		return errors.New("the server does not present the CA that the join token names: the token is for another cluster, or is from before `skegctl rotate` replaced that CA")
	}
	roots, intermediates := x509.NewCertPool(), x509.NewCertPool()
	roots.AddCert(chain[pinned])
	for _, cert := range chain[1:] { // during a rotation, a cross-certificate leads to the CA of an earlier token
		intermediates.AddCert(cert)
	}
	if _, err := chain[0].Verify(x509.VerifyOptions{Roots: roots, Intermediates: intermediates, KeyUsages: []x509.ExtKeyUsage{x509.ExtKeyUsageServerAuth}}); err != nil {
		return fmt.Errorf("check the server's certificate against the CA that the join token names: %w", err)
	}
	// The same CA signs for workers, which must not be able to collect tokens.
	if !slices.Contains(chain[0].Subject.Organization, pki.NodeGroup) {
		return errors.New("the server is not a control-plane node")
	}
	return nil
}
