//go:build machines

package machines

import (
	"context"
	"fmt"
	"os/exec"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"k8s.io/apimachinery/pkg/util/wait"

	"github.com/skeg-project/skeg/test/probe"
)

// distrust matches the errors of a peer that refuses a certificate or a token, or that has none.
var distrust = regexp.MustCompile(`x509|tls:|Unauthorized|Forbidden|provide credentials|logged in`)

// The CAs can be replaced with one control-plane node or three, and only with three does an API server always answer.
func TestARotationDisturbsNoPod(t *testing.T) {
	l := newLab(t, "cp1", "cp2", "cp3", "w1")
	defer l.diagnose(t)
	cp, worker := l.machines[0], l.machines[3]
	var a api
	pod := func(t *testing.T) string {
		return a.kubectl(t, "get", "pod/caller", "--output", "jsonpath={.metadata.uid} {..containerID} {..restartCount}")
	}
	calls := func(t *testing.T) []string { return strings.Split(a.kubectl(t, "logs", "caller"), "\n") }
	// kubeletsAnswer returns each kubelet's status for the API server's first client certificate.
	kubeletsAnswer := func(t *testing.T) (statuses []string) {
		for _, m := range l.machines {
			statuses = append(statuses, cp.await(t, "curl --silent --insecure --output /dev/null --write-out '%{http_code}' "+
				"--cert apiserver-kubelet-client.crt --key apiserver-kubelet-client.key https://"+m.address+":10250/pods"))
		}
		return statuses
	}

	step(t, "a pod calls the API", func(t *testing.T) {
		l.install(t)
		each(t, l.machines, func(t *testing.T, m *machine) { m.write(t, "/etc/cni/net.d/10-pods.conflist", bridgeNetwork) })
		cp.run(t, fmt.Sprintf("skegctl gen config lab https://%s:6443 --vip %[1]s --executor kubelet --kubernetes-version %s >cluster.yaml", floatingAddress, newVersion))
		cp.run(t, "skegd init -f cluster.yaml; systemctl enable --now skegd")
		awaitHealth(t, cp)
		for _, m := range l.machines[1:3] {
			m.run(t, "skegd join "+cp.run(t, "skegctl token create --role controlplane")+" --executor kubelet; systemctl enable --now skegd")
			awaitHealth(t, m)
		}
		worker.run(t, "skegd join "+cp.run(t, "skegctl token create --role worker")+"; systemctl enable --now skegd")
		a = newAPI(t, t.TempDir(), cp.run(t, "skegctl kubeconfig"))
		a.awaitVersion(t, newVersion, 3, len(l.machines))
		awaitHealth(t, cp)

		program := filepath.Join(t.TempDir(), "caller")
		host(t, ".", "go", "build", "-tags", "machines", "-ldflags", "-s -w", "-o", program, "./caller")
		worker.copy(t, program, "/opt/caller")
		a.kubectl(t, "apply", "--filename", "testdata/caller.yaml")
		a.kubectl(t, "wait", "pod/caller", "--for", "condition=Ready")
		a.kubectl(t, "exec", "caller", "--", "true")
		cp.run(t, "cp /var/lib/skeg/pki/apiserver-kubelet-client.{crt,key} .")
		assert.Equal(t, slices.Repeat([]string{"200"}, len(l.machines)), kubeletsAnswer(t))
	})
	a = newAPI(t, t.TempDir(), cp.run(t, "skegctl kubeconfig")) // the step's directory is gone
	before := pod(t)
	step(t, "up to the hold, logs and exec work with the old kubeconfig", func(t *testing.T) {
		defer a.reachPod(t)()
		t.Log(cp.run(t, "skegctl rotate all --hold --timeout 50m 2>&1"))
	})
	a = newAPI(t, t.TempDir(), cp.run(t, "skegctl kubeconfig"))
	step(t, "while the old keys are retired, they work with a new one", func(t *testing.T) {
		defer a.reachPod(t)()
		cp.run(t, "skegctl rollout proceed")
		t.Log(cp.await(t, "skegctl rollout status --wait 2>&1"))
		awaitHealth(t, cp)
	})
	step(t, "the pod was neither restarted nor refused, and no node was cordoned", func(t *testing.T) {
		retired := len(calls(t))
		eventually(t, func() error {
			if since := len(calls(t)) - retired; since < 40 {
				return fmt.Errorf("the pod has made %d calls since the rotation", since)
			}
			return nil
		})
		all := calls(t)
		t.Logf("the pod made %d calls", len(all))
		assert.Empty(t, slices.DeleteFunc(all, func(line string) bool { return line == "ok" }))
		assert.Equal(t, before, pod(t))
		a.kubectl(t, "exec", "caller", "--", "true")
		assert.Empty(t, a.kubectl(t, "get", "events", "--field-selector", "reason=NodeNotSchedulable", "--output", "name"))
	})
	step(t, "kubelets refuse the old CA's certificates", func(t *testing.T) {
		assert.Equal(t, slices.Repeat([]string{"401"}, len(l.machines)), kubeletsAnswer(t))
	})
}

// reachPod tries `kubectl logs` and `kubectl exec` again and again, and looks for cordons. Nothing answers for a kubelet that is
// restarting, so such failures are only counted. No attempt may fail for want of trust.
func (a api) reachPod(t *testing.T) (stop func()) {
	ctx, cancel := context.WithCancel(t.Context())
	var trying sync.WaitGroup
	repeat := func(check func(output string), args ...string) {
		trying.Go(func() {
			var result probe.Result
			wait.UntilWithContext(ctx, func(context.Context) {
				// An attempt in flight is finished, so that stopping causes no error.
				ctx, cancel := context.WithTimeout(t.Context(), time.Minute)
				defer cancel()
				began := time.Now()
				output, err := exec.CommandContext(ctx, prepared("upstream", newVersion, "bin/kubectl"), append([]string{"--kubeconfig", a.kubeconfig}, args...)...).CombinedOutput()
				if err != nil {
					err = fmt.Errorf("%w: %s", err, output)
					assert.NotRegexp(t, distrust, err.Error())
				} else {
					check(string(output))
				}
				result.Count(time.Since(began), err)
			}, 2*time.Second)
			t.Logf("kubectl %s: %s\n%s", args[0], result, strings.Join(result.Errors, "\n"))
			assert.Less(t, result.Failed, result.Sent/4, "kubectl %s failed for longer than a kubelet's restart takes", args[0])
		})
	}
	repeat(func(output string) { assert.NotEmpty(t, output) }, "logs", "caller", "--tail", "1")
	repeat(func(output string) { assert.Contains(t, output, "reached") }, "exec", "caller", "--", "echo", "reached")
	repeat(func(output string) { assert.NotContains(t, output, "SchedulingDisabled") }, "get", "nodes")
	return func() {
		cancel()
		trying.Wait()
	}
}
