//go:build long

package e2e

import (
	"bytes"
	"crypto/tls"
	"encoding/base64"
	"io/fs"
	"net/http"
	"net/netip"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/skeg-project/skeg/internal/model/staticpod"
	"github.com/skeg-project/skeg/internal/node/statedir"
	"github.com/skeg-project/skeg/internal/pki/pki"
	"github.com/skeg-project/skeg/pkg/client"
	"github.com/skeg-project/skeg/pkg/config"
	"github.com/skeg-project/skeg/pkg/resources"
)

// stolen is what a thief has copied from a cluster before a rotation.
type stolen struct {
	skegconfig, kubeconfig, serviceAccountToken, joinToken string
	keys                                                   pki.Roots
	etcdClient                                             tls.Certificate
}

func (c cluster) keysInForce(node string) pki.Keys {
	dir := statedir.Dir(c.stateDir(node))
	seed, _, err := dir.Load()
	require.NoError(c.t, err)
	keys, err := dir.Keys(seed)
	require.NoError(c.t, err)
	return keys
}

func (c cluster) steal() stolen {
	copied := func(name string) string {
		data, err := os.ReadFile(filepath.Join(c.dir, name))
		require.NoError(c.t, err)
		return c.write("stolen-"+name, string(data))
	}
	pair, err := pki.LoadPair(statedir.Dir(c.stateDir("n1")).PKI(), pki.APIServerEtcdClient)
	require.NoError(c.t, err)
	etcdClient, err := pair.TLS()
	require.NoError(c.t, err)
	return stolen{
		skegconfig: copied("skegconfig"), kubeconfig: copied("kubeconfig"), keys: c.keysInForce("n1").Signing(), etcdClient: etcdClient,
		serviceAccountToken: strings.TrimSpace(c.kubectl("create", "token", "ci")),
		joinToken:           strings.TrimSpace(c.ctl("token", "create", "--role", "worker")),
	}
}

// accepted tells which of the stolen things still open a node.
func (c cluster) accepted(s stolen, node string) (opens []string) {
	server := "--server=https://" + c.address(node) + ":6443"
	review := c.write("review.yaml", "{apiVersion: authentication.k8s.io/v1, kind: TokenReview, spec: {token: "+s.serviceAccountToken+"}}")
	etcd := &http.Client{Transport: &http.Transport{DisableKeepAlives: true, TLSClientConfig: &tls.Config{
		RootCAs:              c.keysInForce(node).Pool(pki.EtcdCA),
		GetClientCertificate: func(*tls.CertificateRequestInfo) (*tls.Certificate, error) { return &s.etcdClient, nil },
	}}}
	ready, _ := staticpod.ReadyURL(config.ComponentEtcd, netip.MustParseAddr(c.address(node)))
	response, err := etcd.Get(ready)
	if err == nil {
		response.Body.Close()
	}
	for name, works := range map[string]bool{
		"etcd":       err == nil,
		"kubeconfig": c.tryKubectl("--kubeconfig", s.kubeconfig, server, "get", "namespaces").code == 0,
		"skegconfig": c.try("--skegconfig", s.skegconfig, "-e", c.address(node), "history").code == 0,
		"token":      c.kubectl(server, "create", "--validate=false", "-f", review, "-o", "jsonpath={.status.authenticated}") == "true",
	} {
		if works {
			opens = append(opens, name)
		}
	}
	slices.Sort(opens)
	return opens
}

func (c cluster) thiefIsOut(s stolen, nodes ...string) {
	for _, node := range nodes {
		assert.Empty(c.t, c.accepted(s, node), node)
		require.NoError(c.t, filepath.WalkDir(c.stateDir(node), func(path string, entry fs.DirEntry, err error) error {
			if err != nil || entry.IsDir() || strings.Contains(path, "/bin/") || strings.Contains(path, "/member/") {
				return err
			}
			data, _ := os.ReadFile(path) // a temporary file may be gone by now
			for _, key := range []string{strings.Split(s.keys.Kubernetes.Key, "\n")[1], base64.StdEncoding.EncodeToString(s.keys.SecretsKey)} {
				assert.False(c.t, bytes.Contains(data, []byte(key)), "%s has a retired key", path)
			}
			return nil
		}))
	}
	assert.Empty(c.t, c.ctl("token", "list", "-o", "json"))
	assert.Equal(c.t, "c2VjcmV0", c.kubectl("get", "secret", "kept", "-o", "jsonpath={.data.key}"))
	assert.Contains(c.t, c.kubectl("get", "configmap", "-n", "kube-public", "cluster-info", "-o", "jsonpath={.data.kubeconfig}"),
		base64.StdEncoding.EncodeToString([]byte(c.keysInForce(nodes[0]).Signing().Kubernetes.Cert)))
	c.healthy()
}

// restartsSince counts the steps of the rollouts after a revision, by component.
func (c cluster) restartsSince(revision int64) map[config.ComponentName]int {
	counts := map[config.ComponentName]int{}
	for _, r := range get[resources.RolloutSpec](c) {
		for _, step := range r.Steps {
			if r.Revision > revision && step.Node == "n1" {
				counts[step.Component]++
			}
		}
	}
	return counts
}

func TestLongRotateAll(t *testing.T) {
	c := up(t, 1, header+brisk)
	c.kubectl("create", "secret", "generic", "kept", "--from-literal=key=secret")
	c.kubectl("create", "serviceaccount", "ci")
	everything := []string{"etcd", "kubeconfig", "skegconfig", "token"}

	c.step("one node rotates with one command", func(t *testing.T, c cluster) {
		assert.Contains(t, c.ctl("rotate", "all", "--dry-run"), "10 restarts")
		old, before := c.steal(), c.head()
		require.Equal(t, everything, c.accepted(old, "n1"))
		assert.Contains(t, c.ctl("rotate", "all", "--timeout=4m"), "rotated all keys")
		assert.Equal(t, map[config.ComponentName]int{
			config.ComponentEtcd: 2, config.ComponentAPIServer: 3, config.ComponentControllerManager: 3, config.ComponentScheduler: 2,
		}, c.restartsSince(before))
		saved, err := client.LoadConfig(filepath.Join(c.dir, "skegconfig"))
		require.NoError(t, err)
		assert.Equal(t, c.keysInForce("n1").Signing().API.Cert, string(saved.Contexts[saved.Context].CA), "the skegconfig trusts only the new CA")
		c.ctl("local", "up", "--dir", c.dir)
		c.thiefIsOut(old, "n1")
		assert.Contains(t, c.joinWorker(1, w5, old.joinToken, ""), "does not present the CA")
	})
	c.step("an abort at the hold brings the keys back", func(t *testing.T, c cluster) {
		old := c.steal()
		c.ctl("rotate", "all", "--hold", "--timeout=6m")
		assert.Contains(t, c.ctl("rollout", "abort"), "aborted the rotation")
		assert.Equal(t, old.keys, c.keysInForce("n1").Signing())
		assert.Equal(t, everything, c.accepted(old, "n1"))
	})
	c.step("three nodes rotate, and no request fails", func(t *testing.T, c cluster) {
		c.ctl("local", "up", "--dir", c.dir, "--nodes", "3")
		old := c.steal()
		c.seamless(func() {
			assert.Contains(t, c.ctl("rotate", "all", "--hold", "--timeout=6m"), "skegctl rollout proceed")
		})
		assert.Equal(t, everything, c.accepted(old, "n2"))
		assert.Contains(t, c.refused(1, "--skegconfig", old.skegconfig, "kubeconfig"), "only a credential from the new CA")
		c.write("cluster/kubeconfig", c.ctl("kubeconfig"))
		c.seamless(func() {
			c.ctl("rollout", "proceed")
			c.ctl("rollout", "status", "--wait")
		})
		c.thiefIsOut(old, three...)
		// The token pins a key that the first rotation's cross-certificate still shows, so this join gets as far as the token.
		assert.Contains(t, c.joinWorker(2, w5, old.joinToken, ""), "the token is not valid")
	})
}
