package pki

import (
	"crypto/rand"
	"crypto/x509"
	"errors"
	"fmt"
	"strings"
	"time"
)

// keptCrossCertificates is how many rotations of a CA a client can miss, and still verify the servers.
const keptCrossCertificates = 3

// Replace returns a set in which the keys of a scope are newly generated. revision is the cluster's newest.
func (s KeySet) Replace(scope Scope, revision int64, now time.Time) (KeySet, error) {
	return s.ReplaceFrom(Origin{}, scope, revision, now)
}

// ReplaceFrom is like Replace, with keys from an origin. It reports every key that cannot take its predecessor's place.
func (s KeySet) ReplaceFrom(origin Origin, scope Scope, revision int64, now time.Time) (KeySet, error) {
	next := KeySet{ID: strings.ToLower(rand.Text()[:8]), Roots: s.Roots, Scope: scope, ProposedAt: revision}
	roots := &next.Roots
	var problems []error
	if scope.Covers(ScopeCA) {
		for _, ca := range roots.authorities() {
			// The new CA has a name of its own, so that no verifier takes its cross-certificate for a self-signed one.
			if err := origin.setAuthority(roots, ca, ca.commonName+"-"+next.ID, now); err != nil {
				return KeySet{}, fmt.Errorf("replace CA %s: %w", ca.commonName, err)
			}
			cross, err := s.Roots.crossSign(ca.name, *ca.pair)
			roots.Cross = withChain(roots.Cross, ca.name, cross)
			problems = append(problems, err, s.Roots.checkSuccessor(*roots, ca.name, origin))
		}
	}
	if scope.Covers(ScopeServiceAccountKey) {
		problems = append(problems, origin.setServiceAccountKey(roots))
		if roots.ServiceAccountKey == s.Roots.ServiceAccountKey {
			problems = append(problems, fmt.Errorf("%s: it is the key that the cluster has now", ServiceAccountKey))
		}
	}
	if scope.Covers(ScopeEncryptionKey) {
		roots.SecretsKeyName, roots.SecretsKey, roots.StoreKey = "key-"+next.ID, newSymmetricKey(), newSymmetricKey()
	}
	return next, errors.Join(problems...)
}

// checkSuccessor says why one of next's CAs cannot replace the present one.
func (r Roots) checkSuccessor(next Roots, name Name, origin Origin) error {
	if r.Intermediate(name) && !next.Intermediate(name) && !origin.SelfSigned {
		return fmt.Errorf("%s: the present CA is an intermediate of %q, and the next would be self-signed; bring another intermediate with --pki, "+
			"or add --self-signed", name.certFile(), r.certificates(name)[0].Issuer)
	}
	for _, present := range ownCAs {
		if vouchesFor(next.certificates(name)[0], r.certificates(present)) {
			return fmt.Errorf("%s: it has the key of the present %s, or of a CA above that, so the old certificates would stay valid; bring a CA with a new key",
				name.certFile(), present.certFile())
		}
	}
	return nil
}

// crossSign certifies the successor of one of the CAs with that CA's key. It returns the successor's cross-certificates. There are none
// if the CA has a path length of zero, since no verifier would accept them.
func (r Roots) crossSign(name Name, successor KeyPair) ([]string, error) {
	issuer, err := parseAuthority(r.Authority(name))
	if err != nil || issuer.cert.MaxPathLenZero {
		return nil, err
	}
	template, err := successor.Certificate()
	if err != nil {
		return nil, err
	}
	// These fields are the issuer's to choose, or describe the issuer.
	template.SerialNumber, template.SignatureAlgorithm, template.AuthorityKeyId = nil, x509.UnknownSignatureAlgorithm, issuer.cert.SubjectKeyId
	template.CRLDistributionPoints, template.OCSPServer, template.IssuingCertificateURL = nil, nil, nil
	der, err := x509.CreateCertificate(rand.Reader, template, issuer.cert, template.PublicKey, issuer.key.signer)
	if err != nil {
		return nil, err
	}
	chain := append([]string{encodeCertificate(der)}, r.Cross[name]...)
	return chain[:min(len(chain), keptCrossCertificates)], nil
}

// Uncrossed returns the CAs that were new in this set, and that their predecessors could not certify.
func (s KeySet) Uncrossed() (names []Name) {
	for _, name := range ownCAs {
		if s.Scope.Covers(ScopeCA) && len(s.Roots.Cross[name]) == 0 {
			names = append(names, name)
		}
	}
	return names
}
