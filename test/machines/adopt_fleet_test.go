//go:build machines

package machines

import (
	"context"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"sync"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/skeg-project/skeg/test/probe"
)

const (
	// probeEnv names a second probe, which runs beside the tests' own while the fleet is adopted.
	probeEnv = "SKEG_PROBE"

	auditLog    = "/var/log/kubernetes/audit.log"
	auditPolicy = `apiVersion: audit.k8s.io/v1
kind: Policy
rules: [{level: Metadata, namespaces: [default], resources: [{group: "", resources: [secrets]}]}]
`
	auditFlags = `    - --audit-policy-file=/etc/kubernetes/audit-policy.yaml
    - --audit-log-path=` + auditLog + "\n"
	auditMounts = `    - {name: audit-policy, mountPath: /etc/kubernetes/audit-policy.yaml, readOnly: true}
    - {name: audit-log, mountPath: /var/log/kubernetes}
`
	auditVolumes = `  # The auditors asked for these.
  - {name: audit-policy, hostPath: {path: /etc/kubernetes/audit-policy.yaml, type: File}}
  - {name: audit-log, hostPath: {path: /var/log/kubernetes, type: DirectoryOrCreate}}
`
	// oddFlag is set on one API server only.
	oddFlag = "--event-ttl=2h"

	controlPlaneTaint = "node-role.kubernetes.io/control-plane"

	editedName, editedAddress = "edited.example.org", "192.0.2.99"

	ownPod = `apiVersion: v1
kind: Pod
metadata: {name: own, namespace: kube-system}
spec:
  hostNetwork: true
  containers: [{name: own, image: "registry.k8s.io/pause:3.10"}]
`
)

// fleet is a kubeadm cluster that people have worked on.
type fleet struct {
	*inherited
	// odd is the control-plane node that has oddFlag, and no taint. It and one worker have a static pod of the operator's own.
	odd, oddWorker *machine
}

func TestAdoptAFleet(t *testing.T) {
	c := newInherited(t, 3, "cp1", "cp2", "cp3", "w1", "w2")
	hurry(t, 5*time.Minute)
	defer c.diagnose(t)
	f := fleet{c, c.controlPlane[1], c.workers[0]}

	step(t, "kubeadm makes a cluster", c.create)
	step(t, "its operator edits it", func(t *testing.T) {
		f.edit(t)
		c.connect(t)
		f.editsHold(t)
	})

	stopSecondProbe := c.startSecondProbe(t)
	defer stopSecondProbe()
	c.probed(t, "the first node's adoption", func() {
		step(t, "the first node is adopted", func(t *testing.T) { c.first.must(t, 3**patience, "skegd adopt") })
		f.halfAdopted(t)
	})
	c.probed(t, "the other nodes' adoption", func() { step(t, "the other nodes start all at once", f.adoptTheRest) })
	c.probed(t, "the adoption's end", func() { step(t, "skeg ends the adoption by itself", c.awaitEnd) })
	stopSecondProbe()
	t.Run("no workload has restarted", c.untouched)
	t.Run("old credentials work", c.oldCredentialsWork)
	t.Run("logs and exec work", c.kubeletsAnswer)
	t.Run("the edits hold", f.editsHold)
	c.writeSecret(t, "encrypted")

	step(t, "skeg upgrades Kubernetes", func(t *testing.T) {
		c.first.must(t, 10**patience, "skegctl upgrade --to "+kubeadmNextVersion)
		c.awaitVersion(t, kubeadmNextVersion, len(c.controlPlane), len(c.machines))
		c.healthy(t)
	})
	t.Run("etcd has kept its version", f.etcdRuns("3.5.21"))
	for _, version := range etcdPath {
		step(t, "skeg moves etcd to "+version, func(t *testing.T) {
			c.first.must(t, 3**patience, "skegctl patch -p '{etcd: {version: "+version+"}}'")
			c.healthy(t)
		})
		t.Run("etcd is "+version, f.etcdRuns(version))
	}
	step(t, "skeg rotates all keys", f.rotate)
	t.Run("the edits still hold", f.editsHold)

	c.awaitPods(t)
	c.noteWorkloads(t)
	for _, m := range []*machine{f.oddWorker, f.odd} {
		var said outcome
		step(t, m.name+" is given back", func(t *testing.T) {
			m.installRelease(t, kubeadmNextVersion, "kubeadm", "kubelet")
			said = m.must(t, 4**patience, "skegd adopt --undo")
		})
		t.Run(m.name+" is kubeadm's", func(t *testing.T) { c.assertGivenBack(t, m, said) })
	}
	t.Run("the shared cluster is healthy", c.healthy)
	t.Run("giving back restarted no workload", c.untouched)
	t.Run("kubeadm's server reads all Secrets", func(t *testing.T) { c.through(t, f.odd).readSecrets(t, "before", "halfway", "encrypted") })
	t.Run("logs and exec work on both kinds of node", c.kubeletsAnswer)
	t.Run("the edits hold on both kinds of node", f.editsHold)
}

// edit changes files and objects behind kubeadm's back. CoreDNS has not started yet, so it has nothing to reload.
func (f fleet) edit(t *testing.T) {
	after := func(t *testing.T, text, line, more string) string {
		require.Equal(t, 1, strings.Count(text, line), "%q in:\n%s", line, text)
		return strings.Replace(text, line, line+more, 1)
	}
	configMaps := f.client.ConfigMaps(metav1.NamespaceSystem)
	soon(t, func(ctx context.Context) error {
		coreDNS, err := configMaps.Get(ctx, "coredns", metav1.GetOptions{})
		if err != nil || strings.Contains(coreDNS.Data["Corefile"], editedName) {
			return err
		}
		coreDNS.Data["Corefile"] = after(t, coreDNS.Data["Corefile"], "    ready\n", "    hosts {\n       "+editedAddress+" "+editedName+"\n       fallthrough\n    }\n")
		_, err = configMaps.Update(ctx, coreDNS, metav1.UpdateOptions{})
		return err
	})
	f.kubectl(t, "taint", "node", f.odd.name, controlPlaneTaint+"-")
	// The kubelet must not read a manifest that is half written.
	place := func(t *testing.T, m *machine, name, text string) {
		m.write(t, "/root/"+name, text)
		m.run(t, "mv "+name+" /etc/kubernetes/manifests")
	}
	place(t, f.odd, "own.yaml", ownPod)
	place(t, f.oddWorker, "own.yaml", ownPod)
	each(t, f.controlPlane, func(t *testing.T, m *machine) {
		flags := auditFlags
		if m == f.odd {
			flags += "    - " + oddFlag + "\n"
		}
		manifest := m.run(t, "cat /etc/kubernetes/manifests/kube-apiserver.yaml") + "\n"
		manifest = after(t, manifest, "\n    - kube-apiserver\n", flags)
		manifest = after(t, manifest, "\n    volumeMounts:\n", auditMounts)
		manifest = after(t, manifest, "\n  volumes:\n", auditVolumes)
		m.write(t, "/etc/kubernetes/audit-policy.yaml", auditPolicy)
		place(t, m, "kube-apiserver.yaml", manifest)
		m.until(t, *patience, runsWith("kube-apiserver", "--audit-policy-file=")+" && "+localHealth)
	})
}

func (f fleet) editsHold(t *testing.T) {
	const audited = "grep --count /secrets/before " + auditLog + " || true"
	for _, m := range f.controlPlane {
		assert.Equal(t, m == f.odd, slices.Contains(m.flags(t, "kube-apiserver"), oddFlag), "whether %s has %s", m.name, oddFlag)
		taints := f.kubectl(t, "get", "node", m.name, "--output", "jsonpath={.spec.taints[*].key}")
		assert.Equal(t, m != f.odd, strings.Contains(taints, controlPlaneTaint), "whether %s has the taint", m.name)
		before := m.run(t, audited)
		f.through(t, m).readSecrets(t, "before")
		assert.NotEqual(t, before, m.run(t, audited), "the audit log of %s", m.name)
	}
	for _, m := range []*machine{f.odd, f.oddWorker} {
		assert.Contains(t, m.run(t, listWorkloads), "own ", m.name)
	}
	f.first.until(t, *patience/4, `[ "$(dig +short +tries=1 @10.96.0.10 `+editedName+`)" = `+editedAddress+" ]")
}

func (f fleet) halfAdopted(t *testing.T) {
	t.Run("the half-adopted cluster is healthy", f.healthy)
	t.Run("a change that needs kubeadm's nodes is refused", func(t *testing.T) {
		result := f.first.attempt(t, *patience, "skegctl patch --no-wait --skip-preflight -p '{scheduler: {extraArgs: {v: 1}}}'")
		assert.Equal(t, exitRefused, result.status)
		for _, m := range f.controlPlane[1:] {
			assert.Contains(t, result.stderr, m.name)
		}
	})
	t.Run("kubeadm's servers read a Secret that skeg's wrote", func(t *testing.T) {
		f.through(t, f.first).writeSecret(t, "halfway")
		for _, m := range f.controlPlane[1:] {
			f.through(t, m).readSecrets(t, "halfway")
		}
	})
	t.Run("logs and exec work in the half-adopted cluster", f.kubeletsAnswer)
}

func (f fleet) adoptTheRest(t *testing.T) {
	tokens := map[*machine]string{}
	for _, m := range f.machines[1:] {
		tokens[m] = f.token(t, m)
	}
	ctx, cancel := context.WithTimeout(t.Context(), 5**patience)
	defer cancel()
	each(t, f.machines[1:], func(t *testing.T, m *machine) {
		if !assert.NoError(t, m.watch(ctx, t, "skegd adopt "+tokens[m], func(string) {}).err) {
			cancel() // the others would wait for this node
		}
	})
}

// etcdRuns returns a check of the version that each member reports.
func (f fleet) etcdRuns(version string) func(*testing.T) {
	return func(t *testing.T) {
		members := f.first.must(t, *patience, "skegctl etcd members").stdout
		for _, m := range f.controlPlane {
			assert.Regexp(t, `(?m)^`+m.name+` .* `+regexp.QuoteMeta(version)+` `, members)
		}
	}
}

func (f fleet) rotate(t *testing.T) {
	f.first.must(t, 10**patience, "skegctl rotate all")
	f.healthy(t)
	old := f.client
	f.adminConf = f.first.run(t, "skegctl kubeconfig")
	f.api = newAPI(t, f.dir, f.adminConf)
	f.readSecrets(t, "before", "encrypted")
	// A connection that is still open no longer authenticates, and a new one is not trusted.
	_, err := old.Secrets(metav1.NamespaceDefault).Get(t.Context(), "before", metav1.GetOptions{})
	assert.Error(t, err, "kubeadm's admin.conf still works")
}

// probed reports the requests through the balancer that fail during some steps. A few may: kubeadm's API server stops without
// a delay, and its etcd drops the requests that meet a move of its leadership.
func (c *inherited) probed(t *testing.T, what string, steps func()) {
	requests, err := probe.Start(c.kubeconfig)
	require.NoError(t, err)
	defer func() {
		result := requests.Stop()
		t.Logf("requests during %s: %s\n%s", what, result, strings.Join(result.Errors, "\n"))
		assert.Less(t, result.Failed, result.Sent/500, "failed requests during %s", what)
	}()
	steps()
}

// startSecondProbe runs the program that probeEnv names, if any. stop logs its output, and may be called again.
func (c *inherited) startSecondProbe(t *testing.T) (stop func()) {
	program := os.Getenv(probeEnv)
	if program == "" {
		return func() {}
	}
	log := filepath.Join(c.dir, "probe.log")
	p := spawn(t, log, program, "-kubeconfig", c.kubeconfig, "-for", "12h")
	return sync.OnceFunc(func() {
		assert.NoError(t, p.cmd.Process.Signal(syscall.SIGTERM), "%s has ended early", program)
		<-p.exited
		output, err := os.ReadFile(log)
		assert.NoError(t, err)
		t.Logf("%s:\n%s", program, output)
	})
}
