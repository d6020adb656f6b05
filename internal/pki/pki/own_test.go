package pki_test

import (
	"crypto/ecdsa"
	"crypto/ed25519"
	"crypto/elliptic"
	cryptorand "crypto/rand"
	"crypto/rsa"
	"crypto/x509"
	"crypto/x509/pkix"
	"math/rand/v2"
	"net"
	"os"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/skeg-project/skeg/internal/pki/pki"
	"github.com/skeg-project/skeg/internal/testing/pkitest"
	"github.com/skeg-project/skeg/pkg/config"
)

func companyRoot(edits ...func(*x509.Certificate)) pkitest.CA {
	return pkitest.CA{}.New("root", pkitest.ECDSA(), epoch, edits...)
}

func below(parent pkitest.CA, edits ...func(*x509.Certificate)) pkitest.CA {
	return parent.New("intermediate", pkitest.ECDSA(), epoch, edits...)
}

func onlyCA(ca pkitest.CA) pkitest.Files { return pkitest.Files{}.With(pki.CA, ca) }

// trusts reports whether a verifier with these CAs accepts a certificate, which the rest of its chain follows.
func trusts(t *testing.T, cas, chain string) bool {
	options := x509.VerifyOptions{Roots: x509.NewCertPool(), Intermediates: x509.NewCertPool(), CurrentTime: epoch, KeyUsages: []x509.ExtKeyUsage{x509.ExtKeyUsageAny}}
	require.True(t, options.Roots.AppendCertsFromPEM([]byte(cas)) && options.Intermediates.AppendCertsFromPEM([]byte(chain)))
	leaf, err := pki.KeyPair{Cert: chain}.Certificate()
	require.NoError(t, err)
	_, err = leaf.Verify(options)
	return err == nil
}

func contentsOf(t *testing.T, path string) string {
	data, err := os.ReadFile(path)
	require.NoError(t, err)
	return string(data)
}

func TestOwnKeysMeanTheSameHoweverTheyWereSaved(t *testing.T) {
	root := companyRoot()
	middle := below(root)
	ca := middle.New("kubernetes", pkitest.RSA("ca"), epoch)
	signer, err := ecdsa.GenerateKey(elliptic.P384(), cryptorand.Reader)
	require.NoError(t, err)
	sec1, err := x509.MarshalECPrivateKey(signer)
	require.NoError(t, err)
	plain := pkitest.Files{"sa.key": pkitest.KeyPEM(signer)}.With(pki.CA, ca)
	want := plain.Roots(t, epoch)

	saves := []func(string) string{
		func(s string) string { return "Bag Attributes\n    friendlyName: é\n" + s + "\n\n" },
		func(s string) string { return strings.ReplaceAll(s, "\n", " \n  ") },
		func(s string) string { return strings.TrimRight(s, "\n") },
		func(s string) string { return strings.ReplaceAll(s, "\n", "\r\n") },
		func(s string) string { return "\ufeff" + s },
	}
	random := rand.New(rand.NewPCG(1, 2))
	for range 40 {
		var chain []string
		for _, each := range []pkitest.CA{ca, middle, root, root}[:3+random.IntN(2)] {
			chain = append(chain, pkitest.PEM("CERTIFICATE", each.Cert.Raw))
		}
		random.Shuffle(len(chain), func(i, j int) { chain[i], chain[j] = chain[j], chain[i] })
		files := pkitest.Files{
			"ca.crt": strings.Join(chain, ""),
			"ca.key": []string{plain["ca.key"], pkitest.PEM("RSA PRIVATE KEY", x509.MarshalPKCS1PrivateKey(ca.Key.(*rsa.PrivateKey)))}[random.IntN(2)],
			"sa.key": []string{plain["sa.key"], pkitest.PEM("EC PARAMETERS", []byte{0}) + pkitest.PEM("EC PRIVATE KEY", sec1)}[random.IntN(2)],
		}
		for _, name := range []string{"ca.crt", "ca.key", "sa.key"} {
			for _, save := range saves {
				if random.IntN(2) == 0 {
					files[name] = save(files[name])
				}
			}
		}
		got := files.Roots(t, epoch)
		require.Equal(t, []any{want.Kubernetes, want.Issuers, want.ServiceAccountKey}, []any{got.Kubernetes, got.Issuers, got.ServiceAccountKey}, files)
	}
}

func TestDamagedOwnKeysAreRefusedOrStillWork(t *testing.T) {
	ca := below(companyRoot())
	random := rand.New(rand.NewPCG(3, 4))
	for range 400 {
		files := pki.OwnFiles{Contents: map[pki.File][]byte{"ca.crt": []byte(ca.Chain), "ca.key": []byte(pkitest.KeyPEM(ca.Key))}}
		name := []pki.File{"ca.crt", "ca.key"}[random.IntN(2)]
		data := files.Contents[name]
		at := random.IntN(len(data))
		files.Contents[name] = [][]byte{data[:at], slices.Concat(data[:at], data[at+1:]), slices.Concat(data[:at], []byte{byte(random.IntN(256))}, data[at+1:])}[random.IntN(3)]
		own, err := files.Parse(epoch)
		if err != nil {
			require.Regexp(t, `^ca\.(crt|key): `, err.Error())
			require.NotContains(t, err.Error(), strings.Split(pkitest.KeyPEM(ca.Key), "\n")[2])
			continue
		}
		roots, err := pki.Origin{Own: own}.NewRoots(epoch)
		require.NoError(t, err)
		leaf, err := pki.Issue(roots.Kubernetes, pki.Request{CommonName: "a", Client: true, Lifetime: time.Hour}, epoch)
		require.NoError(t, err)
		require.True(t, trusts(t, pkitest.PEM("CERTIFICATE", ca.Cert.Raw), leaf.Cert), "%s", files.Contents[name])
	}
}

func TestUnusableOwnKeysAreRefusedWithTheirFileAndCause(t *testing.T) {
	root := companyRoot()
	ca := below(root)
	weak, err := rsa.GenerateKey(cryptorand.Reader, 1024)
	require.NoError(t, err)
	small, err := ecdsa.GenerateKey(elliptic.P224(), cryptorand.Reader)
	require.NoError(t, err)
	public, err := x509.MarshalPKIXPublicKey(ca.Key.Public())
	require.NoError(t, err)
	key := pkitest.KeyPEM(ca.Key)
	withKey := func(text string) pkitest.Files { return pkitest.Files{"ca.crt": ca.Chain, "ca.key": text} }
	edited := func(edit func(*x509.Certificate)) pkitest.Files { return onlyCA(below(root, edit)) }
	for want, files := range map[string]pkitest.Files{
		"has none of ca.crt":                        {"ca.pem": ca.Chain},
		"ca.crt: its key, ca.key, is missing":       {"ca.crt": ca.Chain},
		"ca.key: its certificate, ca.crt, is":       {"ca.key": key},
		"ca.key: line 1: the key is encrypted":      withKey(pkitest.PEM("ENCRYPTED PRIVATE KEY", []byte{1})),
		"ca.key: line 2: the key is encrypted":      withKey("\n-----BEGIN RSA PRIVATE KEY-----\nProc-Type: 4,ENCRYPTED\nDEK-Info: AES-128-CBC,00\n\nAAAA\n-----END RSA PRIVATE KEY-----\n"),
		"ca.key: line 1: the RSA key has 1024 bits": withKey(pkitest.KeyPEM(weak)),
		"ca.key: line 1: the curve P-224 is too":    withKey(pkitest.KeyPEM(small)),
		"ca.key: line 1: the key is neither RSA":    withKey(pkitest.KeyPEM(ed25519.NewKeyFromSeed(make([]byte, ed25519.SeedSize)))),
		"ca.key: line 6: this is a second key":      withKey(key + key),
		"ca.key: line 1: the PEM block is damaged":  withKey(key[:100]),
		"ca.key: it has no private key":             withKey(""),
		"ca.key: larger than the limit of 64 KiB":   withKey(strings.Repeat(key, 400)),
		"ca.key: it is not the key of":              withKey(pkitest.KeyPEM(root.Key)),
		"ca.crt: it is not PEM":                     {"ca.crt": string(ca.Cert.Raw), "ca.key": key},
		"ca.crt: its 3 certificates are not one":    {"ca.crt": ca.Chain + companyRoot().Chain, "ca.key": key},
		`"CN=intermediate" expired at`:              edited(func(c *x509.Certificate) { c.NotAfter = epoch }),
		`"CN=root" expired at`:                      onlyCA(below(companyRoot(func(c *x509.Certificate) { c.NotAfter = epoch }))),
		"is not valid until":                        edited(func(c *x509.Certificate) { c.NotBefore = epoch.Add(time.Hour) }),
		"is not a CA":                               edited(func(c *x509.Certificate) { c.IsCA = false }),
		"lacks keyCertSign":                         edited(func(c *x509.Certificate) { c.KeyUsage = x509.KeyUsageCRLSign }),
		"ca.crt: a client certificate from this":    edited(func(c *x509.Certificate) { c.ExtKeyUsage = []x509.ExtKeyUsage{x509.ExtKeyUsageServerAuth} }),
		"ca.crt: a server certificate from this":    edited(func(c *x509.Certificate) { c.ExtKeyUsage = []x509.ExtKeyUsage{x509.ExtKeyUsageClientAuth} }),
		"unhandled critical extension": edited(func(c *x509.Certificate) {
			c.ExtraExtensions = []pkix.Extension{{Id: []int{1, 2, 3}, Critical: true}}
		}),
		"too many intermediates":                     onlyCA(below(companyRoot(pkitest.LastCA))),
		"etcd/ca.crt: it has the same key as ca.crt": onlyCA(ca).With(pki.EtcdCA, root.New("etcd", ca.Key, epoch)),
		"etcd/ca.crt: this CA is above ca.crt":       onlyCA(ca).With(pki.EtcdCA, root),
		"sa.key: it is also the key of ca.crt":       pkitest.Files{"sa.key": key}.With(pki.CA, ca),
		"sa.pub: its private key, sa.key, is":        {"sa.pub": pkitest.PEM("PUBLIC KEY", public)},
		"sa.pub: it has a key that does not belong":  {"sa.pub": pkitest.PEM("PUBLIC KEY", public), "sa.key": pkitest.KeyPEM(root.Key)},
	} {
		_, err := files.Parse(t, epoch)
		assert.ErrorContains(t, err, want)
	}

	_, err = pkitest.Files{"ca.crt": ca.Chain, "sa.key": pkitest.KeyPEM(weak)}.With(pki.EtcdCA, below(root, func(c *x509.Certificate) { c.IsCA = false })).Parse(t, epoch)
	require.Error(t, err)
	assert.Len(t, strings.Split(err.Error(), "\n"), 3, "all problems come at once")
}

func TestWhatIsGeneratedAndWhatIsUnusedIsSaid(t *testing.T) {
	own, err := pkitest.Files{"apiserver.crt": "", "etcd/peer.key": "", "sa.key": pkitest.KeyPEM(pkitest.ECDSA())}.With(pki.CA, companyRoot()).Parse(t, epoch)
	require.NoError(t, err)
	assert.Regexp(t, `generated: front-proxy-ca.key, etcd/ca.key\n.*not used: apiserver.crt, etcd/peer.key;`, strings.Join(own.Notes(pki.ScopeAll), "\n"))
	assert.Regexp(t, `^in .*not used: apiserver.crt, ca.crt, ca.key, etcd/peer.key;`, strings.Join(own.Notes(pki.ScopeServiceAccountKey), "\n"))
}

func TestAnIntermediatesRootIsPresentedAndNeverTrusted(t *testing.T) {
	root, f := companyRoot(), newFixture(t)
	soon := func(c *x509.Certificate) { c.NotAfter = epoch.Add(time.Hour) }
	f.roots = onlyCA(root.New("kubernetes", pkitest.RSA("ca"), epoch, soon)).With(pki.EtcdCA, below(root, soon)).With(pki.FrontProxyCA, below(root, soon)).Roots(t, epoch)
	f.ensure()
	assert.False(t, f.roots.Basic())
	for _, name := range []pki.Name{pki.APIServer, pki.EtcdServer, pki.SchedulerServer, pki.FrontProxyClient} {
		assert.True(t, trusts(t, root.Chain, contentsOf(t, name.Cert(f.dir))), name)
		assert.WithinDuration(t, epoch.Add(time.Hour), f.leaves[name].Parsed.NotAfter, time.Second, name)
	}
	for _, outside := range []pkitest.CA{root, below(root)} {
		leaf, err := pki.Issue(outside.Pair(), pki.Request{CommonName: "a", Client: true, Lifetime: time.Hour}, epoch)
		require.NoError(t, err)
		for _, name := range []pki.Name{pki.CA, pki.EtcdCA, pki.FrontProxyCA, pki.SkegCA} {
			assert.False(t, trusts(t, contentsOf(t, name.Cert(f.dir)), leaf.Cert+outside.Chain), name)
		}
	}
	assert.False(t, trusts(t, contentsOf(t, pki.EtcdCA.Cert(f.dir)), contentsOf(t, pki.Scheduler.Cert(f.dir))))
	assert.Empty(t, f.ensure())

	restored, err := f.roots.WithNewEtcdCA(epoch)
	require.NoError(t, err)
	assert.Empty(t, restored.Chain(pki.EtcdCA))
	assert.Equal(t, f.roots, restored.WithAuthorityOf(f.roots, pki.EtcdCA))
}

func TestNameConstraintsAreCheckedAgainstEveryHost(t *testing.T) {
	f := newFixture(t)
	check := func(ca pkitest.CA) error {
		return onlyCA(ca).Roots(t, epoch).CheckNames(&f.cluster, f.node, f.overrides, epoch)
	}
	exclude := func(domain string) func(*x509.Certificate) {
		return func(c *x509.Certificate) { c.ExcludedDNSDomains = []string{domain} }
	}
	assert.NoError(t, check(below(companyRoot(), exclude("example.org"))))
	assert.ErrorContains(t, check(below(companyRoot(exclude("example.com")))), "ca.crt: the CA's name constraints forbid K8s.example.com, which")
	assert.ErrorContains(t, check(below(companyRoot(), func(c *x509.Certificate) {
		c.ExcludedIPRanges = []*net.IPNet{{IP: net.IP{127, 0, 0, 0}, Mask: net.CIDRMask(8, 32)}}
	})), "forbid 127.0.0.1, 127.0.7.2, which")
}

func TestAnIntermediateIsReplacedOnlyByAnotherOrOnPurpose(t *testing.T) {
	root := companyRoot()
	ca := below(root)
	present := pki.KeySet{Roots: onlyCA(ca).Roots(t, epoch)}
	replace := func(files pkitest.Files, selfSigned bool) (pki.KeySet, error) {
		own, err := files.Parse(t, epoch)
		require.NoError(t, err)
		return present.ReplaceFrom(pki.Origin{Own: own, SelfSigned: selfSigned}, pki.ScopeAll, 1, epoch)
	}
	_, err := present.Replace(pki.ScopeCA, 1, epoch)
	assert.ErrorContains(t, err, `ca.crt: the present CA is an intermediate of "CN=root"`)
	_, err = replace(onlyCA(companyRoot()), false)
	assert.ErrorContains(t, err, "--self-signed")
	for _, old := range []pkitest.CA{root, root.New("renewed", ca.Key, epoch)} {
		_, err = replace(onlyCA(old), true)
		assert.ErrorContains(t, err, "the old certificates would stay valid")
	}
	_, err = replace(pkitest.Files{"sa.key": present.Roots.ServiceAccountKey}, true)
	assert.ErrorContains(t, err, "sa.key: it is the key that the cluster has now")

	plain, err := present.ReplaceFrom(pki.Origin{SelfSigned: true}, pki.ScopeCA, 1, epoch)
	require.NoError(t, err)
	assert.True(t, plain.Roots.Basic())
	assert.Empty(t, plain.Roots.Issuers)

	next, err := replace(onlyCA(below(root)), false) // it has its predecessor's name
	require.NoError(t, err)
	assert.Empty(t, next.Uncrossed())
	leaf, err := pki.Issue(next.Roots.Kubernetes, pki.Request{CommonName: "a", Server: true, Lifetime: time.Hour}, epoch)
	require.NoError(t, err)
	for _, trusted := range []string{root.Chain, present.Roots.Kubernetes.Cert, next.Roots.Kubernetes.Cert} {
		assert.True(t, trusts(t, trusted, leaf.Cert+next.Roots.Chain(pki.CA)))
	}
}

func TestWithoutACrossCertificateTheAPIServersChangeLast(t *testing.T) {
	root, f := companyRoot(), newFixture(t)
	from := pki.KeySet{Roots: onlyCA(below(root, pkitest.LastCA)).Roots(t, epoch)}
	own, err := onlyCA(below(root, pkitest.LastCA)).Parse(t, epoch)
	require.NoError(t, err)
	to, err := from.ReplaceFrom(pki.Origin{Own: own}, pki.ScopeCA, 1, epoch)
	require.NoError(t, err)
	require.Equal(t, []pki.Name{pki.CA}, to.Uncrossed())

	var none *pki.Rotation
	for r := none.Begin(pki.ScopeCA, from.Public(), to.Public(), true, 2, epoch); r.Active(); r = r.Next(r.Since + 1) {
		keys, err := pki.Keyring{Rotation: r, Sets: []pki.KeySet{from, to}}.Keys()
		require.NoError(t, err)
		_, _, err = pki.Ensure(f.dir, keys, &f.cluster, f.node, f.overrides, epoch)
		require.NoError(t, err)
		served := contentsOf(t, pki.APIServer.Cert(pki.StagedDir(f.dir)))
		assert.Equal(t, r.Phase != pki.PhaseRetire, trusts(t, from.Roots.Kubernetes.Cert, served), r.Phase)
		assert.True(t, trusts(t, keys.Bundle(pki.CA), served) && trusts(t, root.Chain, served), r.Phase)
	}
}

func TestTheServiceAccountKeyKeepsItsType(t *testing.T) {
	own, err := pkitest.Files{"sa.key": pkitest.KeyPEM(pkitest.RSA("sa"))}.Parse(t, epoch)
	require.NoError(t, err)
	_, err = pki.Origin{Own: own, KeyType: config.KeyTypeECDSA}.NewRoots(epoch)
	assert.ErrorContains(t, err, "sa.key: it is an rsa key, and serviceAccounts.keyType is ecdsa")

	roots, err := pki.Origin{Own: own}.NewRoots(epoch)
	require.NoError(t, err)
	for field, want := range map[config.KeyType]config.KeyType{"": config.KeyTypeRSA, config.KeyTypeECDSA: config.KeyTypeECDSA} {
		next, err := pki.KeySet{Roots: roots}.ReplaceFrom(pki.Origin{KeyType: field}, pki.ScopeServiceAccountKey, 1, epoch)
		require.NoError(t, err)
		assert.Equal(t, want, next.Roots.KeyType())
	}
	roots, err = pki.Origin{KeyType: config.KeyTypeRSA}.NewRoots(epoch)
	require.NoError(t, err)
	assert.Equal(t, []config.KeyType{config.KeyTypeRSA, config.KeyTypeECDSA}, []config.KeyType{roots.KeyType(), roots.KeyTypeFor("")})
}
