//go:build machines

package machines

import (
	"fmt"
	"os"
	"path/filepath"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

const (
	volumeCRD = `apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata: {name: volumes.example.com}
spec:
  group: example.com
  scope: Namespaced
  names: {kind: Volume, plural: volumes}
  versions: [{name: v1, served: true, storage: true, schema: {openAPIV3Schema: {type: object, x-kubernetes-preserve-unknown-fields: true}}}]
`
	volumeWithStatus = "---\n{apiVersion: example.com/v1, kind: Volume, metadata: {name: data}, status: %s}"
	// replicaPod never runs. Its finalizer keeps the drain of w1 from ending before the test has degraded the volume.
	replicaPod = `apiVersion: v1
kind: Pod
metadata:
  name: replica
  finalizers: [example.com/replica]
  ownerReferences: [{apiVersion: example.com/v1, kind: Volume, name: data, uid: %s, controller: true}]
spec: {nodeName: w1, containers: [{name: replica, image: example.com/replica, imagePullPolicy: Never}]}
`
)

func TestACheckKeepsTheNextWorkerWaitingForAVolume(t *testing.T) {
	l := newLab(t, "cp1", "w1", "w2")
	defer l.diagnose(t)
	cp, first, second := l.machines[0], l.machines[1], l.machines[2]
	l.install(t)
	each(t, l.machines, func(t *testing.T, m *machine) { m.write(t, "/etc/cni/net.d/10-pods.conflist", bridgeNetwork) })
	cp.run(t, "skegctl gen config lab https://"+cp.address+":6443 --executor kubelet >cluster.yaml; skegd init -f cluster.yaml; systemctl enable --now skegd")
	awaitHealth(t, cp)
	a := newAPI(t, t.TempDir(), cp.run(t, "skegctl kubeconfig"))
	// A step's own directory has the step's name, and kubectl splits --filename at its comma.
	path := filepath.Join(t.TempDir(), "manifest.yaml")
	apply := func(t *testing.T, manifest string) {
		require.NoError(t, os.WriteFile(path, []byte(manifest), 0o600))
		a.kubectl(t, "apply", "--filename", path)
	}

	step(t, "two workers join, and a volume is healthy", func(t *testing.T) {
		for _, m := range []*machine{first, second} {
			m.write(t, "/root/token", cp.run(t, "skegctl token create --role worker")+"\n")
			m.run(t, "skegd join --token-file token; systemctl enable --now skegd")
		}
		cp.run(t, "skegctl node wait w1; skegctl node wait w2")
		awaitHealth(t, cp)
		apply(t, volumeCRD)
		apply(t, fmt.Sprintf(volumeWithStatus, "{robustness: healthy}"))
		apply(t, fmt.Sprintf(replicaPod, a.kubectl(t, "get", "volume/data", "--output", "jsonpath={.metadata.uid}")))
	})
	firstKubelet, secondKubelet := first.run(t, "pidof kubelet"), second.run(t, "pidof kubelet")
	step(t, "the first worker's step degrades the volume, and the second worker waits", func(t *testing.T) {
		cp.run(t, `skegctl patch --no-wait -p '{kubelet: {config: {maxPods: 100}}, rollout: {checks: [{name: storage, timeout: 1h,
			objects: {apiVersion: example.com/v1, kind: Volume}, each: "object.status.robustness == \"healthy\""}]}}'`)
		a.kubectl(t, "wait", "node/w1", "--for", "jsonpath={.spec.unschedulable}=true")
		apply(t, fmt.Sprintf(volumeWithStatus, "{robustness: degraded}"))
		a.kubectl(t, "patch", "pod/replica", "--patch", `{"metadata": {"finalizers": null}}`)
		cp.await(t, "skegctl rollout status | grep 'check storage does not hold: it is false for Volume default/data'")
		// The new message shows that the leader has looked again, and still holds.
		apply(t, fmt.Sprintf(volumeWithStatus, "{rebuilding: true}"))
		cp.await(t, "skegctl rollout status | grep 'has no field robustness'")
		assert.NotEqual(t, firstKubelet, first.run(t, "pidof kubelet"))
		assert.Equal(t, secondKubelet, second.run(t, "pidof kubelet"))
		assert.Empty(t, a.kubectl(t, "get", "nodes", "--output", "jsonpath={.items[*].spec.unschedulable}"))
	})
	step(t, "the second worker moves once the volume has recovered", func(t *testing.T) {
		apply(t, fmt.Sprintf(volumeWithStatus, "{robustness: healthy}"))
		cp.run(t, "skegctl rollout status --wait")
		assert.NotEqual(t, secondKubelet, second.run(t, "pidof kubelet"))
		awaitHealth(t, cp)
	})
}
