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

	"github.com/skeg-project/skeg/pkg/config"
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
	// Issuers has the certificates above each CA that is an intermediate, as PEM. They are presented, and never trusted.
	Issuers map[Name][]string `json:"issuers,omitempty"`
	// OwnKeyType is the type of the last service account key that the operator has brought.
	OwnKeyType config.KeyType `json:"ownKeyType,omitempty"`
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

// Chain returns what follows a certificate of a CA, so that a peer can verify it which trusts only the operator's root, or only an
// earlier CA.
func (r Roots) Chain(name Name) string {
	var above []string
	if r.Intermediate(name) {
		above = append([]string{r.Authority(name).Cert}, r.Issuers[name]...)
	}
	return strings.Join(append(above, r.Cross[name]...), "")
}

// Intermediate reports whether another CA has signed one of the CAs.
func (r Roots) Intermediate(name Name) bool {
	cert, err := r.Authority(name).Certificate()
	return err == nil && !issued(cert, cert)
}

// Foreign reports whether a CA is unlike those that skeg generates, and so was brought by an operator.
func (r Roots) Foreign(name Name) bool {
	cert, err := r.Authority(name).Certificate()
	return err == nil && (r.Intermediate(name) || cert.PublicKeyAlgorithm != x509.ECDSA ||
		!slices.ContainsFunc(r.authorities(), func(ca root) bool {
			return ca.name == name && strings.HasPrefix(cert.Subject.CommonName, ca.commonName)
		}))
}

// certificates returns a CA's certificate and its Issuers. It leaves out any that is damaged.
func (r Roots) certificates(name Name) (chain []*x509.Certificate) {
	for _, text := range append([]string{r.Authority(name).Cert}, r.Issuers[name]...) {
		if cert, err := (KeyPair{Cert: text}).Certificate(); err == nil {
			chain = append(chain, cert)
		}
	}
	return chain
}

// KeyType returns the type of ServiceAccountKey.
func (r Roots) KeyType() config.KeyType { return typeOf(r.ServiceAccountKey) }

// KeyTypeFor returns the type of key that a value of serviceAccounts.keyType asks for.
func (r Roots) KeyTypeFor(field config.KeyType) config.KeyType {
	return cmp.Or(field, r.OwnKeyType, config.KeyTypeECDSA)
}

// Basic reports whether every key is ECDSA and every CA is self-signed. Earlier releases of skegd can use no other roots.
func (r Roots) Basic() bool {
	return r.KeyType() != config.KeyTypeRSA && !slices.ContainsFunc(ownCAs, func(name Name) bool {
		key := r.Authority(name).Key
		return key != "" && (typeOf(key) == config.KeyTypeRSA || r.Intermediate(name))
	})
}

func (r Roots) secretsKeyName() string { return cmp.Or(r.SecretsKeyName, "key1") }

// SecretsPrefix returns how a value in etcd begins if an API server has encrypted it with SecretsKey.
func (r Roots) SecretsPrefix() string { return "k8s:enc:secretbox:v1:" + r.secretsKeyName() + ":" }

// NewRoots generates the secrets of a new cluster.
func NewRoots(now time.Time) (Roots, error) { return Origin{}.NewRoots(now) }

// NewRoots returns the secrets of a new cluster, and generates those that the origin lacks.
func (o Origin) NewRoots(now time.Time) (Roots, error) {
	roots := Roots{SecretsKey: newSymmetricKey(), StoreKey: newSymmetricKey()}
	for _, ca := range roots.authorities() {
		if err := o.setAuthority(&roots, ca, ca.commonName, now); err != nil {
			return Roots{}, fmt.Errorf("create CA %s: %w", ca.commonName, err)
		}
	}
	err := o.setServiceAccountKey(&roots)
	return roots, err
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
	r.Cross, r.Issuers = withChain(r.Cross, EtcdCA, nil), withChain(r.Issuers, EtcdCA, nil)
	r.Etcd, err = newCA("etcd-ca", now)
	return r, err
}

// WithAuthorityOf returns the roots with one of the CAs taken from other.
func (r Roots) WithAuthorityOf(other Roots, name Name) Roots {
	for _, ca := range r.authorities() {
		if ca.name == name {
			*ca.pair = other.Authority(name)
		}
	}
	r.Cross, r.Issuers = withChain(r.Cross, name, other.Cross[name]), withChain(r.Issuers, name, other.Issuers[name])
	return r
}

// withChain returns a copy of chains in which a CA has another chain. The copy has no empty chain, and is nil if it has none at all.
func withChain(chains map[Name][]string, name Name, chain []string) map[Name][]string {
	changed := map[Name][]string{}
	maps.Copy(changed, chains)
	if changed[name] = chain; len(chain) == 0 {
		delete(changed, name)
	}
	if len(changed) == 0 {
		return nil
	}
	return changed
}
