//go:build long

package e2e

import (
	"fmt"
	"strings"
	"syscall"
	"testing"

	"github.com/stretchr/testify/assert"

	"github.com/skeg-project/skeg/pkg/resources"
)

const (
	storageCheck = `rollout: {checks: [{name: storage, objects: {apiVersion: example.com/v1, kind: Volume}, each: 'object.status.robustness == "healthy"'}]}`
	degraded     = "check storage does not hold: it is false for Volume default/data"

	volumeCRD = `apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata: {name: volumes.example.com}
spec:
  group: example.com
  scope: Namespaced
  names: {kind: Volume, plural: volumes}
  versions: [{name: v1, served: true, storage: true, schema: {openAPIV3Schema: {type: object, x-kubernetes-preserve-unknown-fields: true}}}]
`
	// replicaPod's finalizer keeps the drain of the first worker from ending before the test has degraded the volume.
	replicaPod = `apiVersion: v1
kind: Pod
metadata:
  name: replica
  finalizers: [example.com/replica]
  ownerReferences: [{apiVersion: example.com/v1, kind: Volume, name: data, uid: %s, controller: true}]
spec: {nodeName: ` + w5 + `, containers: [{name: replica, image: example.com/replica}]}
`
)

func TestLongChecksGateARollout(t *testing.T) {
	c := up(t, 1, header+"kubernetes: {version: 1.33.4}\nrollout: {minReady: 300ms, prePull: false}\n")
	for _, worker := range []string{w5, w6} {
		c.joinWorker(0, worker, strings.TrimSpace(c.ctl("token", "create", "--role", "worker")), "")
		c.runWorker(worker)
	}
	c.ctl("node", "wait", w5)
	c.ctl("node", "wait", w6)
	c.healthy()
	c.step("a check without objects says so, and holds a rollout until it is waived", emptyCheckHolds)
	c.step("a plan names what is false, and a planner's own check reads nothing", plansEvaluateChecks)
	c.step("the second worker waits for the volume, through a new leader", secondWorkerWaits)
	c.step("a volume that stays degraded rolls the change back", degradedVolumeRollsBack)
}

func (c cluster) setVolume(robustness string) {
	c.kubectl("apply", "-f", c.write("volume.yaml", "{apiVersion: example.com/v1, kind: Volume, metadata: {name: data}, status: {robustness: "+robustness+"}}"))
}

// degradeInFirstStep makes a change, and degrades the volume while the first worker is drained for it.
func (c cluster) degradeInFirstStep(patch string) *command {
	uid := c.kubectl("get", "volume", "data", "-o", "jsonpath={.metadata.uid}")
	c.kubectl("create", "-f", c.write("replica.yaml", fmt.Sprintf(replicaPod, uid)))
	change := c.background("patch", "-p", patch)
	c.eventually(func() bool { return c.cordoned(w5) }, "the first drain:\n%s", &change.stderr)
	c.setVolume("degraded")
	c.kubectl("patch", "pod", "replica", "-p", `{"metadata": {"finalizers": null}}`)
	return change
}

func emptyCheckHolds(t *testing.T, c cluster) {
	assert.Contains(t, c.refused(2, "patch", "-p", strings.Replace(storageCheck, "==", "=", 1)), "rollout.checks[0].each: is not a valid CEL condition")
	assert.Contains(t, c.refused(0, "patch", "-p", storageCheck), "the kind Volume of example.com/v1 is not served")
	c.kubectl("apply", "-f", c.write("crd.yaml", volumeCRD))
	c.ctl("patch", "--no-wait", "-p", "kubelet: {config: {maxPods: 111}}")
	c.awaitHold(resources.ReasonCheckEmpty)
	const empty = "check storage does not hold: it matches nothing"
	assert.Contains(t, c.ctl("rollout", "status"), empty)
	assert.Contains(t, c.refused(1, "health"), empty)
	assert.Equal(t, []string{w5 + "/kubelet", w6 + "/kubelet"}, c.restarted(canaryNodes, func() {
		c.ctl("rollout", "proceed")
		c.ctl("rollout", "status", "--wait")
	}))
}

func plansEvaluateChecks(t *testing.T, c cluster) {
	c.setVolume("degraded")
	planner := c.write("planner.skegconfig", c.ctl("credentials", "--role", "planner"))
	assert.Contains(t, c.refused(0, "patch", "--dry-run", "-p", "scheduler: {env: {A: b}}", "--skegconfig", planner), degraded)

	const guess = `rollout: {checks: [{name: storage, each: 'object.status.robustness == "guess"'}]}`
	assert.Contains(t, c.refused(0, "patch", "--dry-run", "-p", guess), degraded)
	plan := c.refused(0, "patch", "--dry-run", "-p", guess, "--skegconfig", planner)
	assert.Contains(t, plan, "only an admin's plan evaluates such a check")
	assert.NotContains(t, plan, "does not hold")
	assert.NotContains(t, plan, "healthy")
	c.healthy()
	c.setVolume("healthy")
}

func secondWorkerWaits(t *testing.T, c cluster) {
	var change *command
	assert.Equal(t, []string{w5 + "/kubelet"}, c.restarted(canaryNodes, func() {
		change = c.degradeInFirstStep("kubelet: {config: {maxPods: 112}}")
		c.eventually(func() bool { return strings.Contains(change.output(), degraded) }, "the hold:\n%s", &change.stderr)
		c.end(c.daemonPID("n1"), syscall.SIGTERM)
		c.start("n1")
		// Only the new leader can have seen this.
		c.kubectl("patch", "volume", "data", "--type", "merge", "-p", `{"status": null}`)
		c.eventually(func() bool { return strings.Contains(c.try("rollout", "status").output(), "has no field status") }, "the new leader's result")
		assert.False(t, c.cordoned(w6))
	}))
	assert.Equal(t, []string{w6 + "/kubelet"}, c.restarted(canaryNodes, func() {
		c.setVolume("healthy")
		c.expect(0, change)
	}))
}

func degradedVolumeRollsBack(t *testing.T, c cluster) {
	assert.Equal(t, []string{w5 + "/kubelet"}, c.restarted(canaryNodes, func() {
		output := c.expect(1, c.degradeInFirstStep("{kubelet: {config: {maxPods: 113}}, rollout: {checks: [{name: storage, timeout: 3s}]}}")).output()
		assert.Regexp(t, "(?s)rolled back: check storage failed after the restart of kubelet on "+w5+".*Volume default/data", output)
	}))
	assert.Contains(t, c.ctl("config", "show"), "maxPods: 112")
	c.healthy()
}
