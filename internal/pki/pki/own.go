package pki

import (
	"crypto/x509"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/skeg-project/skeg/pkg/config"
)

// Own is an operator's own CAs and service account key, which have passed their checks. The zero value has none.
type Own struct {
	files           OwnFiles
	cas             map[Name]ownCA
	serviceAccounts privateKey
}

type ownCA struct {
	// chain is the CA's certificate, and then those above it.
	chain []*x509.Certificate
	key   privateKey
}

// Parse checks the files, and reports all their problems at once.
func (f OwnFiles) Parse(now time.Time) (Own, error) {
	if len(f.Contents) == 0 {
		return Own{}, fmt.Errorf("%s has none of ca.crt, front-proxy-ca.crt, etcd/ca.crt and sa.key", f.Dir)
	}
	own := Own{files: f, cas: map[Name]ownCA{}}
	var problems []error
	for file := range f.Contents {
		if !slices.Contains(ownFileNames(), file) {
			problems = append(problems, fmt.Errorf("%q is not one of the files that skeg takes", file))
		}
	}
	for _, name := range ownCAs {
		if f.has(name.certFile()) || f.has(name.keyFile()) {
			ca, err := f.authority(name, now)
			if problems = append(problems, err); ca.chain != nil {
				own.cas[name] = ca
			}
		}
	}
	var err error
	own.serviceAccounts, err = f.serviceAccountKey()
	if err = errors.Join(append(problems, err, own.checkSeparate())...); err != nil {
		return Own{}, err
	}
	return own, nil
}

// authority returns as much of a CA as can be read, even with an error.
func (f OwnFiles) authority(name Name, now time.Time) (ca ownCA, _ error) {
	certFile, keyFile := name.certFile(), name.keyFile()
	certErr := f.problem(keyFile, "its certificate, %s, is missing", certFile)
	keyErr := f.problem(certFile, "its key, %s, is missing; skeg signs certificates itself, so it needs the key", keyFile)
	if f.has(certFile) {
		ca.chain, certErr = f.chain(certFile)
	}
	if f.has(keyFile) {
		ca.key, keyErr = f.key(keyFile)
	}
	problems := []error{certErr, keyErr}
	if certErr == nil && keyErr == nil && !ca.key.matches(ca.chain[0]) {
		problems = append(problems, f.problem(keyFile, "it is not the key of %q in %s", ca.chain[0].Subject, certFile))
	}
	for _, cert := range ca.chain {
		for _, fault := range faultsOf(cert, now) {
			problems = append(problems, f.problem(certFile, "%q %s", cert.Subject, fault))
		}
	}
	if err := errors.Join(problems...); err != nil {
		return ca, err
	}
	// A trial finds what else a verifier would refuse, such as extended key usages, path lengths and unknown critical extensions.
	if err := ca.try(client("trial"), now); err != nil {
		problems = append(problems, f.problem(certFile, "a client certificate from this CA would be refused: %v", err))
	}
	if err := ca.try(server("trial", nil), now); err != nil && name != FrontProxyCA {
		problems = append(problems, f.problem(certFile, "a server certificate from this CA would be refused: %v", err))
	}
	return ca, errors.Join(problems...)
}

func faultsOf(cert *x509.Certificate, now time.Time) (faults []string) {
	if !cert.IsCA {
		faults = append(faults, "is not a CA: its basic constraints lack CA:TRUE")
	} else if cert.KeyUsage != 0 && cert.KeyUsage&x509.KeyUsageCertSign == 0 {
		faults = append(faults, "may not sign certificates: its key usage lacks keyCertSign")
	}
	if !now.Before(cert.NotAfter) {
		faults = append(faults, "expired at "+cert.NotAfter.UTC().Format(time.RFC3339))
	} else if now.Before(cert.NotBefore) {
		faults = append(faults, "is not valid until "+cert.NotBefore.UTC().Format(time.RFC3339)+"; check this machine's clock")
	}
	return faults
}

// try signs a certificate that is never used, and verifies it. A server's must also satisfy a client that trusts the top of the chain.
func (ca ownCA) try(r Request, now time.Time) error {
	key, err := newKey()
	if err != nil {
		return err
	}
	r.Lifetime = time.Minute
	leaf, err := authority{ca.chain[0], ca.key}.sign(r, key.signer.Public(), now)
	if err != nil {
		return err
	}
	options := x509.VerifyOptions{Roots: x509.NewCertPool(), Intermediates: x509.NewCertPool(), CurrentTime: now, KeyUsages: leaf.ExtKeyUsage}
	chain := ca.chain
	if !r.Server {
		chain = chain[:1]
	}
	for _, cert := range chain[:len(chain)-1] {
		options.Intermediates.AddCert(cert)
	}
	options.Roots.AddCert(chain[len(chain)-1])
	_, err = leaf.Verify(options)
	return err
}

func (f OwnFiles) serviceAccountKey() (key privateKey, err error) {
	if f.has(ServiceAccountKey) {
		key, err = f.key(ServiceAccountKey)
	} else if f.has(ServiceAccountPublicKey) {
		err = f.problem(ServiceAccountPublicKey, "its private key, %s, is missing", ServiceAccountKey)
	}
	if err != nil || !f.has(ServiceAccountPublicKey) {
		return key, err
	}
	public, err := f.publicKeys(ServiceAccountPublicKey)
	if err == nil && (len(public) > 1 || !key.has(public[0])) {
		err = f.problem(ServiceAccountPublicKey, "it has a key that does not belong to %s, and skeg would not accept that key's tokens", ServiceAccountKey)
	}
	return key, err
}

// checkSeparate refuses a key whose signatures would count for a second purpose. If etcd trusted the CA of Kubernetes, for example,
// then every kubelet could read all Secrets.
func (o Own) checkSeparate() (err error) {
	for i, name := range ownCAs {
		ca, found := o.cas[name]
		if !found {
			continue
		}
		if o.serviceAccounts.signer != nil && o.serviceAccounts.matches(ca.chain[0]) {
			err = errors.Join(err, o.files.problem(ServiceAccountKey, "it is also the key of %s; each purpose needs a key of its own", name.certFile()))
		}
		for j, otherName := range ownCAs {
			switch other, found := o.cas[otherName]; {
			case !found || i == j:
			case Fingerprint(ca.chain[0]) == Fingerprint(other.chain[0]):
				if i > j {
					err = errors.Join(err, o.files.problem(name.certFile(), "it has the same key as %s; each purpose needs a CA of its own", otherName.certFile()))
				}
			case vouchesFor(ca.chain[0], other.chain):
				err = errors.Join(err, o.files.problem(name.certFile(), "this CA is above %s, so that one's certificates would count for both purposes; "+
					"use a CA that is beside it", otherName.certFile()))
			}
		}
	}
	return err
}

// vouchesFor reports whether a verifier that trusts ca would accept certificates from the first CA of a chain.
func vouchesFor(ca *x509.Certificate, chain []*x509.Certificate) bool {
	return slices.ContainsFunc(chain, func(cert *x509.Certificate) bool { return Fingerprint(cert) == Fingerprint(ca) || issued(ca, cert) })
}

// Notes says which keys of a scope skeg generates because the directory lacks them, and which of its files go unused.
func (o Own) Notes(scope Scope) (notes []string) {
	var missing []string
	unused := slices.Clone(o.files.Unused)
	for _, file := range ownFileNames() {
		used := scope.Covers(ScopeCA)
		if file == ServiceAccountKey || file == ServiceAccountPublicKey {
			used = scope.Covers(ScopeServiceAccountKey)
		}
		if found := o.files.has(file); found && !used {
			unused = append(unused, string(file))
		} else if !found && used && strings.HasSuffix(string(file), ".key") {
			missing = append(missing, string(file))
		}
	}
	if len(missing) > 0 {
		notes = append(notes, fmt.Sprintf("missing from %s, and so generated: %s", o.files.Dir, strings.Join(missing, ", ")))
	}
	if len(unused) > 0 {
		slices.Sort(unused)
		notes = append(notes, fmt.Sprintf("in %s, and not used: %s; skeg issues its own leaf certificates", o.files.Dir, strings.Join(unused, ", ")))
	}
	return notes
}

// Supplies reports whether there is any key of a scope.
func (o Own) Supplies(scope Scope) bool {
	return scope.Covers(ScopeCA) && len(o.cas) > 0 || scope.Covers(ScopeServiceAccountKey) && o.serviceAccounts.signer != nil
}

// Origin says where new keys come from. The zero value generates them all.
type Origin struct {
	Own Own
	// KeyType is the configuration's serviceAccounts.keyType.
	KeyType config.KeyType
	// SelfSigned allows a self-signed CA to replace an intermediate one.
	SelfSigned bool
}

// setAuthority gives roots the operator's CA, or else a new one with this common name. It does not change the maps that roots had.
func (o Origin) setAuthority(roots *Roots, ca root, commonName string, now time.Time) (err error) {
	own, found := o.Own.cas[ca.name]
	var issuers []string
	if found {
		*ca.pair = KeyPair{Cert: encodeCertificate(own.chain[0].Raw), Key: own.key.pem}
		for _, cert := range own.chain[1:] {
			issuers = append(issuers, encodeCertificate(cert.Raw))
		}
	} else {
		*ca.pair, err = newCA(commonName, now)
	}
	roots.Issuers = withChain(roots.Issuers, ca.name, issuers)
	return err
}

// setServiceAccountKey gives roots the operator's key, or else a new one.
func (o Origin) setServiceAccountKey(roots *Roots) (err error) {
	key := o.Own.serviceAccounts
	switch {
	case key.signer == nil:
		key, err = newKeyOf(roots.KeyTypeFor(o.KeyType))
	case o.KeyType != "" && o.KeyType != key.kind:
		err = o.Own.files.problem(ServiceAccountKey, "it is an %s key, and serviceAccounts.keyType is %s", key.kind, o.KeyType)
	default:
		roots.OwnKeyType = key.kind
	}
	roots.ServiceAccountKey = key.pem
	return err
}
