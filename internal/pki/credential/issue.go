package credential

import (
	"crypto/ecdsa"
	"crypto/elliptic"
	"crypto/rand"
	"crypto/x509"
	"crypto/x509/pkix"
	"encoding/pem"
	"errors"
	"fmt"
	"regexp"
	"slices"
	"time"

	"github.com/skeg-project/skeg/internal/pki/pki"
)

const (
	// DefaultLifetime is a working day, with some to spare.
	DefaultLifetime = 12 * time.Hour
	// MaxLifetime is the longest lifetime allowed. A cluster's first credential has this lifetime.
	MaxLifetime = pki.LeafLifetime
)

// The name also becomes a Kubernetes user name. Colons are refused because Kubernetes uses them for system users.
var namePattern = regexp.MustCompile(`^[A-Za-z0-9][\w.@-]{0,63}$`)

// NewKey returns a private key as PEM, and its public key in the form of Request.PublicKey.
func NewKey() (private, public []byte, err error) {
	key, err := ecdsa.GenerateKey(elliptic.P256(), rand.Reader)
	if err != nil {
		return nil, nil, err
	}
	der, privateErr := x509.MarshalECPrivateKey(key)
	public, publicErr := x509.MarshalPKIXPublicKey(&key.PublicKey)
	return pem.EncodeToMemory(&pem.Block{Type: "EC PRIVATE KEY", Bytes: der}), public, errors.Join(privateErr, publicErr)
}

// Request asks for a credential.
type Request struct {
	Name     string
	Role     Role
	Lifetime time.Duration
	// PublicKey is an ECDSA P-256 key in PKIX form.
	PublicKey []byte
}

// Check says what is wrong with a request.
func (r Request) Check() error {
	_, err := r.key()
	switch {
	case !slices.Contains(Roles, r.Role):
		return fmt.Errorf("a credential's role is %s, %s, %s, %s or %s, not %q", Backup, Reader, Planner, Operator, Admin, r.Role)
	case !namePattern.MatchString(r.Name):
		return fmt.Errorf("%q cannot name a credential: use up to 64 letters, digits and . _ @ -, beginning with a letter or digit", r.Name)
	case r.Name == "skeg":
		return errors.New(`"skeg" cannot name a credential: the history has it for skeg's own changes`)
	case r.Lifetime <= 0 || r.Lifetime > MaxLifetime:
		return fmt.Errorf("a credential's lifetime must be positive and at most %s", MaxLifetime)
	}
	return err
}

func (r Request) key() (*ecdsa.PublicKey, error) {
	parsed, _ := x509.ParsePKIXPublicKey(r.PublicKey)
	if key, ok := parsed.(*ecdsa.PublicKey); ok && key.Curve == elliptic.P256() {
		return key, nil
	}
	return nil, errors.New("a credential's public key must be ECDSA P-256, in PKIX form")
}

// Sign returns the certificate as PEM, followed by the CA's cross-certificates. It never outlives the CA.
func Sign(roots pki.Roots, r Request, now time.Time) ([]byte, error) {
	key, keyErr := r.key()
	issuer, issuerErr := roots.API.TLS()
	if err := errors.Join(keyErr, issuerErr); err != nil {
		return nil, err
	}
	template := &x509.Certificate{
		Subject:   pkix.Name{CommonName: r.Name, Organization: []string{r.Role.Group()}},
		NotBefore: now.Add(-pki.Backdate), NotAfter: now.Add(min(r.Lifetime, issuer.Leaf.NotAfter.Sub(now))),
		KeyUsage: x509.KeyUsageDigitalSignature, ExtKeyUsage: []x509.ExtKeyUsage{x509.ExtKeyUsageClientAuth}, BasicConstraintsValid: true,
	}
	der, err := x509.CreateCertificate(rand.Reader, template, issuer.Leaf, key, issuer.PrivateKey)
	if err != nil {
		return nil, fmt.Errorf("issue a credential for %q: %w", r.Name, err)
	}
	return append(pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: der}), roots.Chain(pki.SkegCA)...), nil
}
