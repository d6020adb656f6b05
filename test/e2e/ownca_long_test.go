//go:build long

package e2e

import (
	"crypto/tls"
	"crypto/x509"
	"encoding/base64"
	"fmt"
	"net/http"
	"net/netip"
	"os"
	"path/filepath"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/skeg-project/skeg/internal/etcd/snapshot"
	"github.com/skeg-project/skeg/internal/model/staticpod"
	"github.com/skeg-project/skeg/internal/model/versions"
	"github.com/skeg-project/skeg/internal/pki/pki"
	"github.com/skeg-project/skeg/internal/testing/pkitest"
	"github.com/skeg-project/skeg/pkg/config"
)

// admits reports whether a server answers a client that trusts only root, and whose certificate is from issuer.
func (c cluster) admits(url string, root, issuer pkitest.CA) bool {
	leaf, err := pki.Issue(issuer.Pair(), pki.Request{CommonName: "visitor", Organizations: []string{"system:masters"}, Client: true, Lifetime: time.Hour}, time.Now())
	require.NoError(c.t, err)
	leaf.Cert += issuer.Chain
	pair, err := leaf.TLS()
	require.NoError(c.t, err)
	settings := &tls.Config{RootCAs: x509.NewCertPool(), GetClientCertificate: func(*tls.CertificateRequestInfo) (*tls.Certificate, error) { return &pair, nil }}
	settings.RootCAs.AddCert(root.Cert)
	response, err := (&http.Client{Timeout: time.Minute, Transport: &http.Transport{DisableKeepAlives: true, TLSClientConfig: settings}}).Get(url)
	if err != nil {
		return false
	}
	defer response.Body.Close()
	return response.StatusCode == http.StatusOK
}

// tokenHeader returns the header of a new service account token that the API server accepts.
func (c cluster) tokenHeader() string {
	token := strings.TrimSpace(c.kubectl("create", "token", "app"))
	review := c.write("review.yaml", "{apiVersion: authentication.k8s.io/v1, kind: TokenReview, spec: {token: "+token+"}}")
	assert.Equal(c.t, "true", c.kubectl("create", "--validate=false", "-f", review, "-o", "jsonpath={.status.authenticated}"))
	encoded, _, _ := strings.Cut(token, ".")
	decoded, err := base64.RawURLEncoding.DecodeString(encoded)
	require.NoError(c.t, err)
	return string(decoded)
}

func TestLongOwnCA(t *testing.T) {
	subnets++
	c, now := cluster{t: t, dir: filepath.Join(t.TempDir(), "cluster"), subnet: fmt.Sprint("127.0.", subnets)}, time.Now()
	root := pkitest.CA{}.New("company", pkitest.RSA("root"), now)
	ca, etcd := root.New("kubernetes", pkitest.RSA("ca"), now, pkitest.LastCA), root.New("etcd", pkitest.RSA("etcd"), now)
	state, address := c.stateDir("n1"), c.address("n1")
	secrets := "https://" + address + ":6443/api/v1/secrets"
	etcdReady, _ := staticpod.ReadyURL(config.ComponentEtcd, netip.MustParseAddr(address))
	node := fmt.Sprintf("{apiVersion: skeg.dev/v1, kind: Node, name: n1, address: %s, executor: process, balancer: {address: %s.1}}", address, c.subnet)
	document := c.write("cluster.yaml", fmt.Sprintf("%sname: own\nendpoint: https://%s:6443\nkubernetes: {version: %s}\n%s---\n%s",
		header, address, versions.NewestOnCondaForge(), brisk, node))
	var daemon *command
	stop := func() {
		if daemon != nil {
			_ = daemon.Process.Signal(syscall.SIGTERM) // it may have exited
			daemon.wait()
			c.skegd(0, "stop", "--state-dir", state)
			daemon = nil
		}
	}
	run := func() {
		daemon = c.spawn("/bin/sh", "-c", `exec "$1" run --state-dir "$2" 2>>"$2/skegd.log"`, "sh", c.built("skegd"), state)
		skegconfig, err := os.ReadFile(filepath.Join(state, "skegconfig"))
		require.NoError(t, err)
		c.write("cluster/skegconfig", string(skegconfig))
		c.healthy()
		c.write("cluster/kubeconfig", c.ctl("kubeconfig"))
	}
	defer func() {
		if t.Failed() {
			c.dumpLogs()
		}
		stop()
	}()

	assert.Contains(t, c.skegd(2, "init", "-f", document, "--state-dir", state, "--pki", pkitest.Files{"ca.crt": ca.Chain}.Write(t)), "its key, ca.key, is missing")
	require.NoDirExists(t, state)
	files := pkitest.Files{"sa.key": pkitest.KeyPEM(pkitest.RSA("sa")), "apiserver.crt": ""}.With(pki.CA, ca).With(pki.EtcdCA, etcd)
	assert.Regexp(t, `generated: front-proxy-ca.key\n.*not used: apiserver.crt`, c.skegd(0, "init", "-f", document, "--state-dir", state, "--pki", files.Write(t)))
	run()

	c.step("the root vouches for the servers, and for no client", func(t *testing.T, c cluster) {
		for url, issuer := range map[string]pkitest.CA{secrets: ca, etcdReady: etcd} {
			for _, each := range []pkitest.CA{root, ca, etcd} {
				assert.Equal(t, each.Cert == issuer.Cert, c.admits(url, root, each), "%s from %s", url, each.Cert.Subject)
			}
		}
	})
	c.step("tokens follow serviceAccounts.keyType", func(t *testing.T, c cluster) {
		c.kubectl("create", "serviceaccount", "app")
		assert.Contains(t, c.tokenHeader(), "RS256")
		assert.Contains(t, c.ctl("patch", "--dry-run", "-p", "serviceAccounts: {keyType: ecdsa}"), "4 restarts")
		assert.Contains(t, c.ctl("patch", "-p", "serviceAccounts: {keyType: ecdsa}"), "rotated the service account key")
		assert.Contains(t, c.tokenHeader(), "ES256")
		c.ctl("rollback")
		assert.Contains(t, c.tokenHeader(), "RS256")
	})
	next := root.New("kubernetes", pkitest.ECDSA(), now, pkitest.LastCA)
	c.step("the next intermediates come with a rotation", func(t *testing.T, c cluster) {
		assert.Contains(t, c.refused(2, "rotate", "ca"), "--self-signed")
		dir := pkitest.Files{}.With(pki.CA, next).With(pki.EtcdCA, root.New("etcd", pkitest.ECDSA(), now)).Write(t)
		assert.Regexp(t, `(?s)skegctl rollout proceed.*path length of zero`, c.refused(0, "rotate", "ca", "--pki", dir))
		c.kubectl("get", "namespaces") // this kubeconfig trusts only the old CA
		c.write("cluster/kubeconfig", c.ctl("kubeconfig"))
		c.ctl("rollout", "proceed")
		c.ctl("rollout", "status", "--wait")
		c.healthy()
		assert.Equal(t, []bool{true, false}, []bool{c.admits(secrets, root, next), c.admits(secrets, root, ca)})
	})

	archive := filepath.Join(t.TempDir(), "snapshot.tar")
	c.ctl("etcd", "snapshot", archive)
	info, err := snapshot.VerifyFile(archive)
	require.NoError(t, err)
	assert.Equal(t, 2, info.Format, "an earlier release must refuse these keys")
	stop()
	require.NoError(t, os.RemoveAll(state))
	c.skegd(0, "init", "--from-snapshot", archive, "-f", c.write("node.yaml", node), "--state-dir", state)
	run()
	assert.True(t, c.admits(secrets, root, next))
	assert.Contains(t, c.tokenHeader(), "RS256")
}
