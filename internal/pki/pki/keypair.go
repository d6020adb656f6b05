// Package pki makes a cluster's keys and certificates, with kubeadm's file names and subjects.
//
// Every key is ECDSA P-256, which takes microseconds to generate, unless the operator brings or asks for another. The package
// touches only the directories that it is given. The caller supplies the time.
package pki

import (
	"crypto/sha256"
	"crypto/tls"
	"crypto/x509"
	"encoding/pem"
	"errors"
	"fmt"
)

// KeyPair is a certificate and its private key, both as PEM. The issuer's certificate may follow the first one in Cert.
type KeyPair struct {
	Cert string `json:"cert"`
	Key  string `json:"key"`
}

// TLS returns the pair as crypto/tls wants it.
func (p KeyPair) TLS() (tls.Certificate, error) {
	pair, err := tls.X509KeyPair([]byte(p.Cert), []byte(p.Key))
	if err != nil {
		return tls.Certificate{}, fmt.Errorf("load key pair: %w", err)
	}
	return pair, nil
}

// Certificate parses the first certificate. It does not need the key.
func (p KeyPair) Certificate() (*x509.Certificate, error) {
	block, _ := pem.Decode([]byte(p.Cert))
	if block == nil {
		return nil, errors.New("the certificate is not PEM")
	}
	cert, err := x509.ParseCertificate(block.Bytes)
	if err != nil {
		return nil, fmt.Errorf("parse certificate: %w", err)
	}
	return cert, nil
}

// Pool returns a pool that trusts the certificate. If the certificate is damaged, the pool trusts nothing.
func (p KeyPair) Pool() *x509.CertPool {
	pool := x509.NewCertPool()
	if cert, err := p.Certificate(); err == nil {
		pool.AddCert(cert)
	}
	return pool
}

// Signed reports whether the pair's key has signed cert. It does not need the key.
func (p KeyPair) Signed(cert *x509.Certificate) bool {
	ca, err := p.Certificate()
	return err == nil && cert.CheckSignatureFrom(ca) == nil
}

// Fingerprint is the SHA-256 of a certificate's public key info. It stays the same when the certificate is renewed.
func Fingerprint(cert *x509.Certificate) [32]byte {
	return sha256.Sum256(cert.RawSubjectPublicKeyInfo)
}

func encodeCertificate(der []byte) string { return encodePEM("CERTIFICATE", der) }

func encodePEM(kind string, der []byte) string {
	return string(pem.EncodeToMemory(&pem.Block{Type: kind, Bytes: der}))
}
