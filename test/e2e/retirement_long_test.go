//go:build long

package e2e

import (
	"context"
	"crypto/tls"
	"crypto/x509"
	"encoding/base64"
	"os"
	"path/filepath"
	"strings"
	"syscall"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/skeg-project/skeg/internal/node/executor/process"
	"github.com/skeg-project/skeg/internal/node/statedir"
	"github.com/skeg-project/skeg/internal/pki/pki"
	"github.com/skeg-project/skeg/pkg/resources"
)

const tokenSecret = `{apiVersion: v1, kind: Secret, type: kubernetes.io/service-account-token,
  metadata: {name: robot, annotations: {kubernetes.io/service-account.name: default}}}`

func (c cluster) switchOff(worker string) {
	c.end(c.daemonPID(worker), syscall.SIGKILL)
	for _, epoch := range statedir.Dir(c.stateDir(worker)).Epochs() {
		require.NoError(c.t, process.StopAll(context.Background(), epoch.Run(), false))
	}
	c.eventually(func() bool { return get[resources.MemberSpec](c)[worker].State != resources.MemberOnline }, "%s going offline", worker)
}

// kubeletPairs returns a worker's kubelet's client and serving certificates.
func (c cluster) kubeletPairs(worker string) (certificates []*x509.Certificate) {
	for _, pair := range []pki.KubeletPair{pki.KubeletClientPair, pki.KubeletServingPair} {
		file := filepath.Join(pki.KubeletDir.Path(statedir.Dir(c.stateDir(worker)).PKI()), string(pair)+"-current.pem")
		var loaded tls.Certificate
		c.eventually(func() bool {
			var err error
			loaded, err = tls.LoadX509KeyPair(file, file)
			return err == nil
		}, "the file %s", file)
		certificates = append(certificates, loaded.Leaf)
	}
	return certificates
}

func (c cluster) signingKeys() pki.Roots { return c.keysInForce("n1").Signing() }

// runsPod waits until a worker's kubelet has done work in Kubernetes.
func (c cluster) runsPod(worker, name string) {
	c.kubectl("run", name, "--image=example.com/web", `--overrides={"spec": {"nodeName": "`+worker+`"}}`)
	c.kubectl("wait", "pod/"+name, "--for=condition=Ready", "--timeout=1m")
}

func TestLongRotateWithWorkers(t *testing.T) {
	c := up(t, 1, header+"kubernetes: {version: 1.34.3}\napiServer: {shutdownDelay: 1s}\nrollout: {minReady: 300ms, prePull: false}\n")
	const running, off, removed, late = w5, w6, "n7", "n8"
	run := c.runWorker
	join := func(c cluster, name string) {
		c.joinWorker(0, name, strings.TrimSpace(c.ctl("token", "create", "--role", "worker")), "")
		run(name)
		c.ctl("node", "wait", name)
	}
	before := map[string][]*x509.Certificate{}
	for _, name := range []string{running, off, removed} {
		join(c, name)
		before[name] = c.kubeletPairs(name)
	}
	c.runsPod(running, "kept")
	kept := c.kubectl("get", "pod", "kept", "-o", "jsonpath={.metadata.uid}")
	c.switchOff(off)
	c.switchOff(removed)
	first := c.signingKeys()

	awaitStatus := func(c cluster, text string) (status string) {
		c.eventually(func() bool {
			status = c.try("rollout", "status").output()
			return strings.Contains(status, text)
		}, "the status %q:\n%v", text, &status)
		return status
	}
	hasNewPairs := func(c cluster, worker string) {
		for n, certificate := range c.kubeletPairs(worker) {
			assert.True(c.t, c.signingKeys().Kubernetes.Signed(certificate), "%s has a certificate from %s", worker, certificate.Issuer)
			if old := before[worker]; old != nil {
				assert.NotEqual(c.t, pki.KeyID(old[n]), pki.KeyID(certificate), worker)
			}
		}
	}
	var token string
	useNewToken := func(c cluster) {
		old := token
		c.eventually(func() bool {
			decoded, _ := base64.StdEncoding.DecodeString(c.kubectl("get", "secret", "robot", "-o", "jsonpath={.data.token}"))
			token = string(decoded)
			return token != "" && token != old
		}, "a token in the Secret")
	}
	tokenWorks := func(c cluster) bool {
		review := c.write("review.yaml", "{apiVersion: authentication.k8s.io/v1, kind: TokenReview, spec: {token: "+token+"}}")
		return c.kubectl("create", "--validate=false", "-f", review, "-o", "jsonpath={.status.authenticated}") == "true"
	}
	c.kubectl("create", "-f", c.write("robot.yaml", tokenSecret))
	useNewToken(c)
	c.eventually(func() bool { return tokenWorks(c) }, "the token's use")

	c.step("the rotation holds for what would break, and shows what has happened", func(t *testing.T, c cluster) {
		plan := c.ctl("rotate", "all", "--dry-run")
		assert.Regexp(t, `(?s)TokenSecret +default/robot +true.*Node +n6 +true.*Credential.*Unknown +kubeconfigs`, plan)
		c.ctl("rotate", "all", "--no-wait")
		c.write("cluster/kubeconfig", c.ctl("kubeconfig"))
		status := awaitStatus(c, "the old keys are still needed")
		for _, entry := range []string{`Node +n6 +true`, `TokenSecret +default/robot +true`, `Pods +- +true`, `Pods +default +false`,
			`NewCredential`, `KeyFetch +n1 .*Kubeconfig`, `AuditLog +n6 .*down`} {
			assert.Regexp(t, entry, status)
		}
		assert.NotRegexp(t, `(?m)^(Kubelet|AuditLog +n[15])`, status)
		hasNewPairs(c, running)

		c.write("cluster/kubeconfig", c.ctl("kubeconfig"))
		c.kubectl("patch", "secret", "robot", "-p", `{"data":{"token":null}}`)
		useNewToken(c)
	})
	c.step("after retirement the old CAs are gone, and no pod has moved", func(t *testing.T, c cluster) {
		c.ctl("rollout", "proceed")
		assert.Contains(t, awaitStatus(c, "rotated all keys"), "KeyFetch")
		trusted := c.kubectl("get", "configmap", "-n", "kube-system", "extension-apiserver-authentication", "-o", "jsonpath={.data.*}")
		assert.Contains(t, trusted, c.signingKeys().FrontProxy.Cert)
		assert.NotContains(t, trusted, first.Kubernetes.Cert)
		assert.NotContains(t, trusted, first.FrontProxy.Cert)
		assert.NotContains(t, c.kubectl("get", "secrets", "-n", "kube-system"), "bootstrap-token")
		assert.True(t, tokenWorks(c))
		assert.Equal(t, kept, c.kubectl("get", "pod", "kept", "-o", "jsonpath={.metadata.uid}"))
		c.runsPod(running, "second")
	})
	c.step("a worker that joins during a second rotation gets certificates from its CA, and is shown", func(t *testing.T, c cluster) {
		c.ctl("node", "remove", removed, "--no-drain")
		c.eventually(func() bool { return c.try("rotate", "ca", "--dry-run").code == 0 }, "the end of the first rotation's rollout")
		c.ctl("rotate", "ca", "--no-wait")
		awaitStatus(c, "the old keys are still needed")
		c.write("cluster/kubeconfig", c.ctl("kubeconfig"))
		join(c, late)
		hasNewPairs(c, late)
		assert.Regexp(t, `(?s)NewNode +n8.*NewCertificate.*system:node:n8`, awaitStatus(c, "NewCertificate"))
		c.ctl("rollout", "proceed")
		awaitStatus(c, "rotated the CAs")
	})
	c.step("a worker that missed both comes back by itself, and a removed one does not", func(t *testing.T, c cluster) {
		run(off)
		run(removed)
		c.healthy()
		c.ctl("rollout", "status", "--wait")
		hasNewPairs(c, off)
		c.runsPod(off, "third")
		c.eventually(func() bool {
			log, _ := os.ReadFile(filepath.Join(c.stateDir(removed), "skegd.log"))
			return strings.Contains(string(log), "no worker of the cluster has this key")
		}, "the refusal of the removed worker")
		assert.Equal(t, before[removed], c.kubeletPairs(removed))
	})
}
