package pki

import (
	"crypto/rand"
	"crypto/x509"
	"fmt"
	"strings"
	"time"
)

// keptCrossCertificates is how many rotations of a CA a client can miss, and still verify the servers.
const keptCrossCertificates = 3

// Replace returns a set in which the keys of a scope are new. revision is the cluster's newest.
func (s KeySet) Replace(scope Scope, revision int64, now time.Time) (KeySet, error) {
	next := KeySet{ID: strings.ToLower(rand.Text()[:8]), Roots: s.Roots, Scope: scope, ProposedAt: revision}
	roots := &next.Roots
	if scope.Covers(ScopeCA) {
		roots.Cross = map[Name][]string{}
		for _, ca := range roots.authorities() {
			// The new CA has a name of its own, so that no verifier takes its cross-certificate for a self-signed one.
			pair, err := newCA(ca.commonName+"-"+next.ID, now)
			if err == nil {
				*ca.pair = pair
				roots.Cross[ca.name], err = s.Roots.crossSign(ca.name, pair)
			}
			if err != nil {
				return KeySet{}, fmt.Errorf("replace CA %s: %w", ca.commonName, err)
			}
		}
	}
	if scope.Covers(ScopeServiceAccountKey) {
		key, err := newKey()
		if err != nil {
			return KeySet{}, err
		}
		roots.ServiceAccountKey = key.pem
	}
	if scope.Covers(ScopeEncryptionKey) {
		roots.SecretsKeyName, roots.SecretsKey, roots.StoreKey = "key-"+next.ID, newSymmetricKey(), newSymmetricKey()
	}
	return next, nil
}

// crossSign certifies the successor of one of the CAs with that CA's key. It returns the successor's cross-certificates.
func (r Roots) crossSign(name Name, successor KeyPair) ([]string, error) {
	issuer, err := parseAuthority(r.Authority(name))
	if err != nil {
		return nil, err
	}
	template, err := successor.Certificate()
	if err != nil {
		return nil, err
	}
	template.SerialNumber, template.SignatureAlgorithm = nil, x509.UnknownSignatureAlgorithm // both are the issuer's to choose
	der, err := x509.CreateCertificate(rand.Reader, template, issuer.cert, template.PublicKey, issuer.key.signer)
	if err != nil {
		return nil, err
	}
	chain := append([]string{encodeCertificate(der)}, r.Cross[name]...)
	return chain[:min(len(chain), keptCrossCertificates)], nil
}
