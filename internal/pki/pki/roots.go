package pki

import (
	"cmp"
	"crypto/rand"
	"crypto/x509"
	"crypto/x509/pkix"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"
	"time"
)

const (
	// CALifetime is how long a new CA is valid.
	CALifetime = 10 * LeafLifetime
	// caBackdate covers a first node whose clock was set to the wrong time zone.
	caBackdate       = 24 * time.Hour
	symmetricKeySize = 32
)

// Roots are the secrets from which all of a cluster's other credentials are derived.
type Roots struct {
	Kubernetes KeyPair `json:"kubernetes"`
	FrontProxy KeyPair `json:"frontProxy"`
	Etcd       KeyPair `json:"etcd"`
	// API is the CA of skeg's own gRPC API.
	API KeyPair `json:"api"`
	// ServiceAccountKey signs service account tokens. It is PEM.
	ServiceAccountKey string `json:"serviceAccountKey"`
	// SecretsKey encrypts Kubernetes Secrets at rest.
	SecretsKey []byte `json:"secretsKey"`
	// StoreKey encrypts skeg's values in etcd.
	StoreKey []byte `json:"storeKey"`
	// SecretsKeyName is empty for a cluster's first key. Read it with [Roots.SecretsPrefix].
	SecretsKeyName string `json:"secretsKeyName,omitempty"`
	// Cross has the cross-certificates of each CA that has replaced another, as PEM: the CA as certified by its predecessor, then
	// that one as certified by its own, and so on.
	Cross map[Name][]string `json:"cross,omitempty"`
}

// root describes one of the CAs.
type root struct {
	name       Name
	commonName string
	pair       *KeyPair
}

func (r *Roots) authorities() []root {
	return []root{
		{CA, "kubernetes", &r.Kubernetes},
		{FrontProxyCA, "front-proxy-ca", &r.FrontProxy},
		{EtcdCA, "etcd-ca", &r.Etcd},
		{SkegCA, "skeg-ca", &r.API},
	}
}

// Authority returns one of the CAs.
func (r Roots) Authority(name Name) KeyPair {
	all := r.authorities()
	return *all[slices.IndexFunc(all, func(ca root) bool { return ca.name == name })].pair
}

// Chain returns what follows a certificate of a CA, so that a peer which trusts only an earlier CA can verify it.
func (r Roots) Chain(name Name) string { return strings.Join(r.Cross[name], "") }

func (r Roots) secretsKeyName() string { return cmp.Or(r.SecretsKeyName, "key1") }

// SecretsPrefix returns how a value in etcd begins if an API server has encrypted it with SecretsKey.
func (r Roots) SecretsPrefix() string { return "k8s:enc:secretbox:v1:" + r.secretsKeyName() + ":" }

// NewRoots generates the secrets of a new cluster.
func NewRoots(now time.Time) (Roots, error) {
	serviceAccounts, err := newKey()
	if err != nil {
		return Roots{}, err
	}
	roots := Roots{ServiceAccountKey: serviceAccounts.pem, SecretsKey: newSymmetricKey(), StoreKey: newSymmetricKey()}
	for _, ca := range roots.authorities() {
		if *ca.pair, err = newCA(ca.commonName, now); err != nil {
			return Roots{}, fmt.Errorf("create CA %s: %w", ca.commonName, err)
		}
	}
	return roots, nil
}

// Validate reports every part that is missing or damaged.
func (r Roots) Validate() error {
	var problems []error
	for _, ca := range r.authorities() {
		if _, err := parseAuthority(*ca.pair); err != nil {
			problems = append(problems, fmt.Errorf("CA %s: %w", ca.commonName, err))
		}
	}
	if _, err := parseKey(r.ServiceAccountKey); err != nil {
		problems = append(problems, fmt.Errorf("service account key: %w", err))
	}
	if len(r.SecretsKey) != symmetricKeySize {
		problems = append(problems, fmt.Errorf("the key for Secrets has %d bytes, not %d", len(r.SecretsKey), symmetricKeySize))
	}
	if len(r.StoreKey) != symmetricKeySize {
		problems = append(problems, fmt.Errorf("the store key has %d bytes, not %d", len(r.StoreKey), symmetricKeySize))
	}
	return errors.Join(problems...)
}

func newSymmetricKey() []byte {
	key := make([]byte, symmetricKeySize)
	rand.Read(key)
	return key
}

func newCA(commonName string, now time.Time) (KeyPair, error) {
	key, err := newKey()
	if err != nil {
		return KeyPair{}, err
	}
	template := &x509.Certificate{
		Subject:               pkix.Name{CommonName: commonName},
		NotBefore:             now.Add(-caBackdate),
		NotAfter:              now.Add(CALifetime),
		KeyUsage:              x509.KeyUsageDigitalSignature | x509.KeyUsageCertSign,
		BasicConstraintsValid: true,
		IsCA:                  true,
	}
	der, err := x509.CreateCertificate(rand.Reader, template, template, key.signer.Public(), key.signer)
	if err != nil {
		return KeyPair{}, err
	}
	return KeyPair{Cert: encodeCertificate(der), Key: key.pem}, nil
}

// WithNewEtcdCA returns the roots with another CA for etcd. A restore uses it to shut out the members from before.
func (r Roots) WithNewEtcdCA(now time.Time) (_ Roots, err error) {
	r.Cross = maps.Clone(r.Cross)
	delete(r.Cross, EtcdCA)
	r.Etcd, err = newCA("etcd-ca", now)
	return r, err
}

// WithAuthorityOf returns the roots with one of the CAs taken from other.
func (r Roots) WithAuthorityOf(other Roots, name Name) Roots {
	cross := map[Name][]string{}
	for _, ca := range r.authorities() {
		chain := r.Cross[ca.name]
		if ca.name == name {
			*ca.pair, chain = other.Authority(name), other.Cross[name]
		}
		if len(chain) > 0 {
			cross[ca.name] = chain
		}
	}
	if r.Cross = cross; len(cross) == 0 {
		r.Cross = nil
	}
	return r
}
