package pki

import (
	"bytes"
	"crypto/x509"
	"encoding/pem"
	"slices"
)

// WithoutRetired returns a client's bundle of skeg's CAs without those that have been retired. chain is what a node's API has presented.
//
// A control-plane node presents every CA that it trusts, and the cross-certificates. So a CA is retired if it is absent, and has certified
// a successor. Whoever has only the old key cannot make a client drop the new CA.
func WithoutRetired(bundle []byte, chain []*x509.Certificate) []byte {
	if len(chain) == 0 || slices.Contains(chain[0].Subject.Organization, WorkerGroup) {
		return bundle
	}
	var kept []byte
	var retired, current bool
	for block, rest := pem.Decode(bundle); block != nil; block, rest = pem.Decode(rest) {
		ca, err := x509.ParseCertificate(block.Bytes)
		if err != nil {
			return bundle
		}
		presented := slices.ContainsFunc(chain, ca.Equal)
		if !presented && slices.ContainsFunc(chain, func(next *x509.Certificate) bool { return succeeds(next, ca) }) {
			retired = true
			continue
		}
		kept, current = append(kept, pem.EncodeToMemory(block)...), current || presented
	}
	if !retired || !current {
		return bundle
	}
	return kept
}

func succeeds(next, ca *x509.Certificate) bool {
	return next.IsCA && !bytes.Equal(next.RawSubjectPublicKeyInfo, ca.RawSubjectPublicKeyInfo) && next.CheckSignatureFrom(ca) == nil
}
