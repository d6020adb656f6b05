//go:build long

package e2e

import (
	"os"
	"syscall"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/skeg-project/skeg/internal/node/statedir"
)

func TestLongPreflightRemembersTheCallersOfRemovedAPIs(t *testing.T) {
	const beta = "admissionregistration.k8s.io/v1beta1" // 1.34 removed its policies and their bindings
	const policies, bindings = "validatingadmissionpolicies", "validatingadmissionpolicybindings"
	c := up(t, 1, header+"kubernetes: {version: 1.33.4}\nrollout: {minReady: 300ms}\napiServer: {shutdownDelay: 0s, extraArgs: {runtime-config: "+beta+"=true}}\n")
	upgrade := []string{"upgrade", "--to", "1.34.3", "--dry-run"}
	passes := func(c cluster) string { return c.expect(0, c.background(upgrade...)).output() }

	c.step("the control plane's own requests raise no alarm", func(t *testing.T, c cluster) {
		c.works()
		c.eventually(func() bool {
			_, err := os.Stat(statedir.Dir(c.stateDir("n1")).APIUsage())
			return err == nil
		}, "the daemon's first sample")
		said := passes(c)
		assert.Regexp(t, `sees requests for removed APIs only since .* on n1`, said)
		assert.NotRegexp(t, `removed this API|could not say|were not checked`, said)
	})
	c.step("a client's request refuses the upgrade", func(t *testing.T, c cluster) {
		c.kubectl("get", "--raw", "/apis/"+beta+"/"+policies)
		assert.Regexp(t, policies+`: Kubernetes 1.34 removed this API, and a client last requested it .* UTC, on n1`, c.refused(2, upgrade...))
	})
	c.step("a restart of the API server leaves a warning", func(t *testing.T, c cluster) {
		c.ctl("rollout", "restart", "kube-apiserver")
		assert.Contains(t, passes(c), policies+": Kubernetes 1.34 removed")
	})
	c.step("so does a shutdown of the node", func(t *testing.T, c cluster) {
		c.kubectl("get", "--raw", "/apis/"+beta+"/"+bindings)
		c.end(c.daemonPID("n1"), syscall.SIGTERM)
		c.skegd(0, "stop", "--state-dir", c.stateDir("n1"))
		c.start("n1")
		c.healthy()
		said := passes(c)
		assert.Contains(t, said, policies+": Kubernetes 1.34 removed")
		assert.Contains(t, said, bindings+": Kubernetes 1.34 removed")
	})
	c.step("a webhook without a backend is named", func(t *testing.T, c cluster) {
		c.kubectl("create", "-f", c.write("webhook.yaml", deadWebhook("pods")))
		assert.Regexp(t, `ValidatingWebhookConfiguration dead: .*prove the new control plane.*"default/dead" does not exist`, passes(c))
		c.kubectl("delete", "validatingwebhookconfiguration/dead")
	})
}

// The controller manager rounds the percentages here, and the drains are real.
func TestLongPreflightRefusesADrainThatABudgetWouldNeverAllow(t *testing.T) {
	c := up(t, 1, header+"kubernetes: {version: 1.33.4}\nrollout: {minReady: 300ms, prePull: false}\n")
	c.step("workers join, and run a Deployment of two pods", func(t *testing.T, step cluster) { workersJoin(t, step, c.runWorker) })
	needs := func(percent, pods string) {
		c.kubectl("patch", "pdb/web-budget", "--type", "merge", "-p", `{"spec": {"minAvailable": "`+percent+`"}}`)
		c.kubectl("wait", "pdb/web-budget", "--for", "jsonpath={.status.desiredHealthy}="+pods, "--timeout", "2m")
	}
	const change = "{kubelet: {config: {maxPods: 50}}}"

	needs("51%", "2")
	assert.Regexp(t, `PodDisruptionBudget default/web-budget: .* fail at web-.*needs 2 healthy pods of 2`, c.refused(2, "patch", "-p", change))
	require.EqualValues(t, 1, c.head())
	needs("50%", "1")
	c.ctl("patch", "-p", change)
}
