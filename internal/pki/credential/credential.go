// Package credential issues and describes the certificates with which people and programs call skeg's API.
// It has no effects, and the caller supplies the time.
package credential

import (
	"crypto/sha256"
	"crypto/x509"
	"encoding/hex"
	"regexp"
	"slices"
	"time"

	"github.com/skeg-project/skeg/internal/pki/pki"
)

// maxNotice is the longest time before its expiry at which a credential counts as Ending.
const maxNotice = 30 * 24 * time.Hour

// Role is what a credential may do.
type Role string

// The roles. A planner and an operator each have a reader's rights, and an admin has all rights. A backup job can only fetch
// an encrypted snapshot.
const (
	Backup   Role = "backup"
	Reader   Role = "reader"
	Planner  Role = "planner"
	Operator Role = "operator"
	Admin    Role = "admin"
)

// Roles lists all roles, the weakest first.
var Roles = []Role{Backup, Reader, Planner, Operator, Admin}

// Group is the organisation that gives a certificate the role.
func (r Role) Group() string { return "skeg:" + string(r) }

// Credential describes a certificate. It holds nothing secret.
type Credential struct {
	ID      string    `json:"id"`
	Name    string    `json:"name"`
	Role    Role      `json:"role"`
	Issued  time.Time `json:"issued"`
	Expires time.Time `json:"expires"`
	// Issuer is the ID of the credential that requested this one. It is empty if this one was issued directly from the
	// keys on a node's disk.
	Issuer string `json:"issuer,omitempty"`
	// Cascades is set once the credential is being revoked with all that followed from it.
	Cascades bool `json:"cascades,omitempty"`
}

// Of describes a certificate, without verifying it. It reports false for one that names no role.
func Of(cert *x509.Certificate) (Credential, bool) {
	// The ID does not cover the signature, because anyone can turn an ECDSA signature into a second valid one.
	sum := sha256.Sum256(cert.RawTBSCertificate)
	c := Credential{ID: hex.EncodeToString(sum[:8]), Name: cert.Subject.CommonName, Issued: cert.NotBefore.Add(pki.Backdate), Expires: cert.NotAfter}
	for _, role := range Roles {
		if slices.Contains(cert.Subject.Organization, role.Group()) {
			c.Role = role
			return c, true
		}
	}
	return c, false
}

// Parse is Of for PEM.
func Parse(certificate []byte) (Credential, error) {
	cert, err := pki.KeyPair{Cert: string(certificate)}.Certificate()
	if err != nil {
		return Credential{}, err
	}
	c, _ := Of(cert)
	return c, nil
}

// Ending reports whether the credential is in the last tenth of its life, and in its last 30 days.
func (c Credential) Ending(now time.Time) bool {
	return c.Expires.Sub(now) < min(c.Expires.Sub(c.Issued)/10, maxNotice)
}

var idPattern = regexp.MustCompile(`^[0-9a-f]{16}$`)

// IsID reports whether text could be a credential's ID.
func IsID(text string) bool { return idPattern.MatchString(text) }
