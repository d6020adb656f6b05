package kubeadm

import (
	"cmp"
	"crypto/x509"
	"errors"
	"path"
	"slices"
	"strings"
	"time"

	"k8s.io/client-go/tools/clientcmd"
	"k8s.io/client-go/util/cert"

	"github.com/skeg-project/skeg/internal/pki/pki"
)

// leaves are the certificates that skeg issues anew, each with the CA that it uses.
var leaves = []struct{ name, issuer pki.Name }{
	{pki.APIServer, pki.CA}, {pki.APIServerKubeletClient, pki.CA}, {pki.FrontProxyClient, pki.FrontProxyCA},
	{pki.APIServerEtcdClient, pki.EtcdCA}, {pki.EtcdServer, pki.EtcdCA}, {pki.EtcdPeer, pki.EtcdCA},
}

// checkPKI refuses keys that skeg cannot import, and certificates whose successors clients would not trust.
func (m *Machine) checkPKI(findings *Findings) {
	files, err := pki.ReadOwn(m.Locate(PKIDir))
	if err != nil {
		findings.Refuse(PKIDir, "it cannot be read: %v", err)
		return
	}
	files.Dir = PKIDir
	if _, err := files.Parse(time.Now()); err != nil {
		for line := range strings.SplitSeq(err.Error(), "\n") {
			where, what, _ := strings.Cut(line, ": ")
			if !within(where, PKIDir) {
				where, what = PKIDir, line
			}
			findings.Refuse(where, "%s", what)
		}
	}
	// Parse accepts a part of the keys, because a new cluster can make the rest.
	for _, name := range []pki.Name{pki.CA, pki.FrontProxyCA, pki.EtcdCA} {
		if !m.exists(name.Cert(PKIDir)) && !m.exists(name.Key(PKIDir)) {
			findings.Refuse(name.Cert(PKIDir), "it is missing, and so is its key; skeg signs certificates with this CA")
		}
	}
	if key := pki.ServiceAccountKey.Path(PKIDir); !m.exists(key) && !m.exists(pki.ServiceAccountPublicKey.Path(PKIDir)) {
		findings.Refuse(key, "it is missing; without it, the tokens of service accounts would not stay valid")
	}
	for _, leaf := range leaves {
		file, issuerFile := leaf.name.Cert(PKIDir), leaf.issuer.Cert(PKIDir)
		own, issuers := m.certificates(file), m.certificates(issuerFile)
		signed := func(issuer *x509.Certificate) bool { return own[0].CheckSignatureFrom(issuer) == nil }
		if len(own) > 0 && len(issuers) > 0 && !slices.ContainsFunc(issuers, signed) {
			findings.Refuse(file, "it is from another CA, %q, and skeg would replace it with one from %s", own[0].Issuer, issuerFile)
		}
	}
}

// certificates returns the certificates in a file, or none if it cannot be read.
func (m *Machine) certificates(file string) []*x509.Certificate {
	text, _ := m.text(file)
	all, _ := cert.ParseCertsPEM([]byte(text))
	return all
}

// namesIn returns the names and addresses in one of kubeadm's certificates, other than those in known.
func (m *Machine) namesIn(name pki.Name, known []string) []string {
	all := m.certificates(name.Cert(PKIDir))
	if len(all) == 0 {
		return nil
	}
	names := slices.Clone(all[0].DNSNames)
	for _, address := range all[0].IPAddresses {
		names = append(names, address.String())
	}
	known = slices.Concat(known, []string{m.Name, m.Address.String(), "localhost", "127.0.0.1", "::1"})
	slices.Sort(names)
	return slices.DeleteFunc(slices.Compact(names), func(name string) bool { return slices.Contains(known, name) })
}

// kubeconfig is the current context of a kubeconfig.
type kubeconfig struct {
	server string
	// client is nil if the user has no certificate.
	client *x509.Certificate
}

func (m *Machine) kubeconfig(file string) (k kubeconfig, err error) {
	text, err := m.text(file)
	if err != nil {
		return k, err
	}
	loaded, err := clientcmd.Load([]byte(text))
	if err != nil {
		return k, errors.New("it is not a kubeconfig") // the library's error may quote a key
	}
	context := loaded.Contexts[loaded.CurrentContext]
	if context == nil || loaded.Clusters[context.Cluster] == nil || loaded.AuthInfos[context.AuthInfo] == nil {
		return k, errors.New("it has no current context")
	}
	user := loaded.AuthInfos[context.AuthInfo]
	chain, _ := cert.ParseCertsPEM(user.ClientCertificateData)
	if user.ClientCertificate != "" {
		chain = m.certificates(from(path.Dir(file), user.ClientCertificate))
	}
	return kubeconfig{loaded.Clusters[context.Cluster].Server, cmp.Or(chain...)}, nil
}

// listUnrenewed lists the credentials that `kubeadm upgrade` used to renew, and that people and scripts use.
func (m *Machine) listUnrenewed(findings *Findings) {
	for _, file := range []string{Dir + "/admin.conf", Dir + "/super-admin.conf"} {
		if k, _ := m.kubeconfig(file); k.client != nil {
			findings.Differs(file, "nothing will renew it, and it expires on %s; `skegctl kubeconfig` makes a new one", k.client.NotAfter.Format(time.DateOnly))
		}
	}
	var expiries []time.Time
	for _, leaf := range leaves {
		for _, c := range m.certificates(leaf.name.Cert(PKIDir)) {
			expiries = append(expiries, c.NotAfter)
		}
	}
	if len(expiries) > 0 {
		findings.Differs(Dir, "nothing will renew the other certificates and kubeconfigs here, which expire from %s on; the components get new ones from skeg, "+
			"but your scripts do not", slices.MinFunc(expiries, time.Time.Compare).Format(time.DateOnly))
	}
}

// from resolves a path that may be relative to dir. An empty path stays empty.
func from(dir, file string) string {
	switch {
	case file == "":
		return ""
	case path.IsAbs(file):
		return path.Clean(file)
	default:
		return path.Join(dir, file)
	}
}
