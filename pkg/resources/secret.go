package resources

import (
	"time"

	"github.com/cosi-project/runtime/pkg/resource/meta"
)

// Secret is a key of the cluster or of the node. Its ID is its purpose, such as "ca" or "apiserver".
type Secret = Resource[SecretSpec]

// SecretSpec is the spec of a Secret.
type SecretSpec struct {
	Certificate string `json:"certificate,omitempty"`
	Key         string `json:"key"`
	// Trusted is set for a CA. It has the certificate that signs and, during a rotation, the other one that is trusted.
	Trusted string `json:"trusted,omitempty"`
}

// ResourceDefinition implements Spec.
func (SecretSpec) ResourceDefinition() meta.ResourceDefinitionSpec {
	return sensitive(define("Secrets", NamespaceNode))
}

// Certificate describes the certificate of the Secret with the same ID.
type Certificate = Resource[CertificateSpec]

// CertificateSpec is the spec of a Certificate.
type CertificateSpec struct {
	Subject string    `json:"subject"`
	Issuer  string    `json:"issuer"`
	SANs    []string  `json:"sans,omitempty"`
	Expires time.Time `json:"expires"`
}

// ResourceDefinition implements Spec.
func (CertificateSpec) ResourceDefinition() meta.ResourceDefinitionSpec {
	return aliased(define("Certificates", NamespaceNode, "Subject", "Expires"), "cert", "certs")
}
