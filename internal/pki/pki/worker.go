package pki

import (
	"cmp"
	"crypto"
	"crypto/rand"
	"crypto/x509"
	"crypto/x509/pkix"
	"encoding/hex"
	"errors"
	"fmt"
	"time"
)

// Public returns the part of the roots that a worker may have: the certificates of the two CAs that it must trust.
func (r Roots) Public() Roots {
	return Roots{Kubernetes: KeyPair{Cert: r.Kubernetes.Cert}, API: KeyPair{Cert: r.API.Cert}}
}

// NewWorkerKey returns a new key and its KeyID. The key identifies a worker for as long as it is a member.
func NewWorkerKey() (pem, id string, err error) {
	key, err := newKey()
	if err != nil {
		return "", "", err
	}
	cert, err := selfSigned(key, time.Now())
	if err != nil {
		return "", "", err
	}
	return key.pem, KeyID(cert), nil
}

// KeyID names the key of a certificate.
func KeyID(cert *x509.Certificate) string {
	sum := Fingerprint(cert)
	return hex.EncodeToString(sum[:])
}

// selfSigned returns a certificate that nobody trusts. In a handshake it still proves that its sender holds the key.
func selfSigned(key privateKey, now time.Time) (*x509.Certificate, error) {
	template := &x509.Certificate{Subject: pkix.Name{CommonName: "a worker without a certificate"}, NotBefore: now, NotAfter: now}
	der, err := x509.CreateCertificate(rand.Reader, template, template, key.signer.Public(), key.signer)
	if err != nil {
		return nil, err
	}
	return x509.ParseCertificate(der)
}

// WorkerCertificates are a worker's SkegNode and SkegProbe certificates, as PEM. Both certify the worker's one key.
type WorkerCertificates struct {
	Node, Probe string
}

// SignWorker issues a worker's certificates. It uses only the name, the address and the ID of node.
func SignWorker(roots Roots, node Node, key crypto.PublicKey, lifetime time.Duration, now time.Time) (WorkerCertificates, error) {
	sign := func(ca KeyPair, request Request) (string, error) {
		issuer, err := parseAuthority(ca)
		if err != nil {
			return "", err
		}
		request.Lifetime = lifetime
		cert, err := issuer.sign(request, key, now)
		if err != nil {
			return "", fmt.Errorf("issue a certificate for %s: %w", node.Name, err)
		}
		return encodeCertificate(cert.Raw), nil
	}
	// The only SAN is the address. The worker chose its own name, which might be the host name of a control-plane node.
	identity := peer(node.Name, []string{node.Address.String()})
	identity.Organizations, identity.subjectSerial = []string{WorkerGroup}, node.ID
	own, ownErr := sign(roots.API, identity)
	probe, probeErr := sign(roots.Kubernetes, client("skeg:probe:"+node.Name))
	return WorkerCertificates{Node: own, Probe: probe}, errors.Join(ownErr, probeErr)
}

// Worker is a worker's PKI directory.
type Worker struct {
	Dir string
	// Keys needs only the certificates of the CAs that Public returns.
	Keys Keys
	Key  string
	Node Node
}

// Ensure brings the worker's PKI directory up to date. If fresh is set, it replaces the certificates on disk. A missing
// certificate is replaced by a self-signed one.
//
// It returns the certificates that the CAs have signed, and the time at which to request new ones, which may be now.
func (w Worker) Ensure(fresh WorkerCertificates, lifetime time.Duration, now time.Time) (leaves []Leaf, renewAt time.Time, err error) {
	key, err := parseKey(w.Key)
	if err != nil {
		return nil, now, fmt.Errorf("this worker's key is damaged; remove the node and join it again: %w", err)
	}
	d, err := openDirectory(w.Dir)
	if err != nil {
		return nil, now, err
	}
	renewAt = now.Add(lifetime)
	for _, want := range []struct {
		name, issuer Name
		fresh        string
	}{{SkegNode, SkegCA, fresh.Node}, {SkegProbe, CA, fresh.Probe}} {
		ca, err := w.Keys.Signing().Authority(want.issuer).Certificate()
		if err != nil {
			return nil, now, fmt.Errorf("CA %s: %w", want.issuer, err)
		}
		issuer := authority{cert: ca}
		cert, err := KeyPair{Cert: cmp.Or(want.fresh, d.read(want.name.certFile()))}.Certificate()
		if err != nil || !key.matches(cert) {
			if cert, err = selfSigned(key, now); err != nil {
				return nil, now, err
			}
		}
		pair := KeyPair{Cert: encodeCertificate(cert.Raw), Key: key.pem}
		if err := errors.Join(d.write(want.issuer.certFile(), w.Keys.Bundle(want.issuer)), d.writePair(want.name, pair)); err != nil {
			return nil, now, err
		}
		signed := cert.CheckSignatureFrom(ca) == nil
		if signed {
			leaves = append(leaves, Leaf{Name: string(want.name), KeyPair: pair, Parsed: cert})
		}
		due := now
		switch elsewhere := want.name == SkegNode && cert.VerifyHostname(w.Node.Address.String()) != nil; {
		case elsewhere && want.fresh != "":
			return nil, now, fmt.Errorf("the control plane has issued a certificate for %s, not %s; upgrade its skegd to one that can move a worker",
				cert.IPAddresses, w.Node.Address)
		case !elsewhere && issuer.isCurrent(cert, Request{Lifetime: lifetime}, now):
			due = issuer.renewAt(cert, 0)
		case want.fresh != "" && signed: // otherwise the issuer is in another phase of a rotation, which does not last
			due = now.Add(lifetime / 3) // this node's clock differs from the issuer's, so asking again at once would not help
		}
		if due.Before(renewAt) {
			renewAt = due
		}
	}
	return leaves, renewAt, d.writeKubeconfig(BootstrapKubeconfig, "skeg", w.Node.balanced(), "bootstrap", kubeconfigUser{TokenFile: BootstrapToken})
}

// SetBootstrapToken stores the token with which the kubelet requests its certificate. An empty token erases the stored one.
func (w Worker) SetBootstrapToken(token string) error {
	// The file is overwritten rather than deleted, because a kubeconfig that names a missing file cannot be loaded.
	return directory(w.Dir).write(BootstrapToken, cmp.Or(token, "spent"))
}
