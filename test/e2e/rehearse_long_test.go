//go:build long

package e2e

import (
	"crypto/tls"
	"encoding/json"
	"errors"
	"fmt"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"sync/atomic"
	"syscall"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	clientv3 "go.etcd.io/etcd/client/v3"

	"github.com/skeg-project/skeg/internal/app/rehearsal"
	"github.com/skeg-project/skeg/internal/node/binaries"
	"github.com/skeg-project/skeg/internal/pki/pki"
	"github.com/skeg-project/skeg/pkg/config"
)

// extensions has a fail-closed webhook, a CRD with a conversion webhook, and an aggregated API. Both webhooks name an address.
const extensions = `{apiVersion: admissionregistration.k8s.io/v1, kind: ValidatingWebhookConfiguration, metadata: {name: guard}, webhooks: [{
  name: guard.example.com, admissionReviewVersions: [v1], sideEffects: None, clientConfig: {url: "https://%[1]s"},
  objectSelector: {matchExpressions: [{key: skeg.dev/canary, operator: Exists}]},
  rules: [{apiGroups: ["*"], apiVersions: ["*"], operations: [CREATE], resources: [pods, deployments]}]}]}
---
{apiVersion: apiextensions.k8s.io/v1, kind: CustomResourceDefinition, metadata: {name: widgets.example.com}, spec: {
  group: example.com, scope: Namespaced, names: {plural: widgets, kind: Widget},
  conversion: {strategy: Webhook, webhook: {conversionReviewVersions: [v1], clientConfig: {url: "https://%[1]s"}}},
  versions: [{name: v1, served: true, storage: true, schema: {openAPIV3Schema: {type: object}}}]}}
---
{apiVersion: apiregistration.k8s.io/v1, kind: APIService, metadata: {name: v1.metrics.example.com}, spec: {
  group: metrics.example.com, version: v1, groupPriorityMinimum: 1, versionPriority: 1, service: {name: none, namespace: default}}}
`

// listen returns an address, and the count of connections to it.
func listen(t *testing.T) (string, *atomic.Int64) {
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	require.NoError(t, err)
	t.Cleanup(func() { listener.Close() })
	var connections atomic.Int64
	go func() {
		for conn, err := listener.Accept(); err == nil; conn, err = listener.Accept() {
			connections.Add(1)
			conn.Close()
		}
	}()
	return listener.Addr().String(), &connections
}

func (c cluster) report(code int, args ...string) (report rehearsal.Report) {
	c.t.Helper()
	output := c.expect(code, c.background(append(args, "-o", "json")...)).stdout.String()
	require.NoError(c.t, json.Unmarshal([]byte(output), &report))
	c.t.Log(output)
	return report
}

func omitted(report rehearsal.Report) (names []string) {
	for _, omission := range report.NotRehearsed {
		names = append(names, omission.Name)
	}
	return names
}

// putKey writes to etcd behind the API server's back.
func (c cluster) putKey(key, value string) {
	dir := filepath.Join(c.stateDir("n1"), "pki")
	pair, err := tls.LoadX509KeyPair(pki.EtcdHealthcheckClient.Cert(dir), pki.EtcdHealthcheckClient.Key(dir))
	require.NoError(c.t, err)
	ca, err := os.ReadFile(pki.EtcdCA.Cert(dir))
	require.NoError(c.t, err)
	etcd, err := clientv3.New(clientv3.Config{
		Endpoints: []string{"https://" + c.address("n1") + ":2379"},
		TLS:       &tls.Config{Certificates: []tls.Certificate{pair}, RootCAs: pki.KeyPair{Cert: string(ca)}.Pool()},
	})
	require.NoError(c.t, err)
	defer etcd.Close()
	_, err = etcd.Put(c.t.Context(), key, value)
	require.NoError(c.t, err)
}

// unprivileged returns a command that runs skegctl as an ordinary user, with copies of the programs and of a file that the user can reach.
func (c cluster) unprivileged(file string, args ...string) *exec.Cmd {
	if os.Getuid() != 0 {
		return exec.Command(c.built("skegctl"), append(args, file)...)
	}
	const nobody = 65534
	home, err := os.MkdirTemp("/tmp", "skeg-user-")
	require.NoError(c.t, err)
	c.t.Cleanup(func() { os.RemoveAll(home) })
	kubernetes := filepath.Join(kubectlPath(c.t), "..", "..")
	c.expect(0, c.spawn("cp", "-rL", c.built("skegctl"), c.built("skegd"), file, kubernetes, home))
	c.expect(0, c.spawn("chown", "-R", fmt.Sprint(nobody), home))
	command := exec.Command(filepath.Join(home, "skegctl"), append(args, filepath.Base(file))...)
	command.Dir, command.Env = home, []string{"HOME=" + home, "TMPDIR=" + home, binaries.Env + "=" + home}
	command.SysProcAttr = &syscall.SysProcAttr{Credential: &syscall.Credential{Uid: nobody, Gid: nobody}}
	return command
}

// sealedProcesses returns the processes whose root is a rehearsal's directory below dir.
func sealedProcesses(dir string) (pids []string) {
	roots, _ := filepath.Glob(filepath.Join(dir, "skeg-rehearsal-*", "root"))
	links, _ := filepath.Glob("/proc/[0-9]*/root")
	for _, root := range roots {
		want, _ := os.Stat(root)
		for _, link := range links {
			if got, err := os.Stat(link); err == nil && os.SameFile(want, got) {
				pids = append(pids, link)
			}
		}
	}
	return pids
}

func TestLongRehearsals(t *testing.T) {
	audit := filepath.Join(t.TempDir(), "audit.log")
	policy := filepath.Join(filepath.Dir(audit), "policy.yaml")
	require.NoError(t, os.WriteFile(policy, []byte("apiVersion: audit.k8s.io/v1\nkind: Policy\nrules: [{level: Metadata, resources: [{resources: [configmaps]}]}]"), 0o600))
	settings := header + "rollout: {minReady: 300ms, windows: [{days: [Mon], from: '00:00', to: '00:01'}]}\npools: [{name: canary, soak: 24h}]\n" +
		fmt.Sprintf("apiServer: {shutdownDelay: 0s, extraArgs: {audit-log-path: %s, audit-policy-file: %s}}\n", audit, policy)
	c := up(t, 1, settings)
	address, connections := listen(t)
	c.kubectl("create", "-f", c.write("extensions.yaml", "---\n"+fmt.Sprintf(extensions, address)))
	c.kubectl("wait", "--for", "condition=Established", "crd/widgets.example.com")
	c.kubectl("create", "-f", c.write("widget.yaml", "{apiVersion: example.com/v1, kind: Widget, metadata: {name: one}}"))
	c.kubectl("create", "secret", "generic", "precious", "--from-literal", "key=value")
	good, temporary := filepath.Join(t.TempDir(), "good.tar"), t.TempDir()
	c.ctl("etcd", "snapshot", good)
	t.Setenv("TMPDIR", temporary)
	left := func() []string {
		dirs, _ := filepath.Glob(filepath.Join(temporary, "skeg-rehearsal-*"))
		return dirs
	}

	c.step("a change that preflight passes and that breaks a component is caught", func(t *testing.T, c cluster) {
		file := c.write("broken.yaml", settings+"controllerManager: {extraArgs: {root-ca-file: /etc/nowhere.crt}}\n")
		c.ctl("plan", "-f", file)
		history := c.ctl("history")
		var report rehearsal.Report
		assert.Empty(t, c.restarted(one, func() { report = c.report(1, "rehearse", "-f", file) }))
		assert.Equal(t, history, c.ctl("history"))
		require.Len(t, report.Failures, 1)
		assert.Equal(t, "kube-controller-manager", report.Failures[0].Subject)
		assert.Contains(t, strings.Join(report.Failures[0].Log, "\n"), "nowhere.crt")
		assert.Equal(t, []rehearsal.Step{{Component: "kube-controller-manager", Change: "new settings", State: "Failed"}}, report.Steps)
		assert.Subset(t, omitted(report), []string{
			"kubelets and nodes", "pools", "rollout.windows", "apiServer.extraArgs.audit-policy-file",
			"webhook guard.example.com", "conversion of widgets.example.com", "aggregated API v1.metrics.example.com",
		})
		assert.Empty(t, left())
	})
	c.step("a good change passes behind a fail-closed webhook, and nothing leaves the copy", func(t *testing.T, c cluster) {
		c.write("app.yaml", configMap("only-in-the-copy", "1"))
		c.write("chart/Chart.yaml", "{apiVersion: v2, name: chart, version: 1.0.0}")
		c.write("chart/templates/hook.yaml", "{apiVersion: batch/v1, kind: Job, metadata: {name: migrate, annotations: {helm.sh/hook: pre-install}}, "+
			"spec: {template: {spec: {restartPolicy: Never, containers: [{name: c, image: i}]}}}}")
		file := c.write("good.yaml", settings+"scheduler: {extraArgs: {v: 1}}\naddons: [{name: app, files: [app.yaml]}, {name: hooked, helm: {chart: chart}}]\n")
		output := c.ctl("rehearse", "-f", file, "--snapshot", good, "--node-file", policy)
		t.Log(output)
		assert.Regexp(t, `(?s)kube-scheduler +new settings +Done.*after the change.*add-on hooked: its hook Job.*The rehearsal passed\.`, output)
		assert.NotContains(t, output, "audit-policy-file")
		log, err := os.ReadFile(audit)
		require.NoError(t, err)
		assert.NotContains(t, string(log), "only-in-the-copy")
		assert.Empty(t, c.value("only-in-the-copy"))

		assert.Zero(t, connections.Load())
		c.tryKubectl("run", "p", "--image", "i", "--labels", "skeg.dev/canary=x", "--dry-run=server")
		assert.NotZero(t, connections.Load(), "the cluster itself does reach the listener")
	})
	c.step("neither a kill nor Ctrl-C leaves anything behind", func(t *testing.T, c cluster) {
		started := func() *command {
			run := c.background("rehearse", "-f", c.write("any.yaml", settings+"scheduler: {extraArgs: {v: 2}}\n"))
			c.eventually(func() bool { return len(sealedProcesses(temporary)) >= 4 }, "the copy's components:\n%s", &run.stderr)
			return run
		}
		require.NoError(t, started().Process.Kill())
		c.eventually(func() bool { return len(sealedProcesses(temporary)) == 0 }, "the end of the copy")
		require.Len(t, left(), 1)
		info, err := os.Stat(left()[0])
		require.NoError(t, err)
		assert.Equal(t, os.FileMode(0o700), info.Mode().Perm())

		run := started()
		require.NoError(t, run.Process.Signal(os.Interrupt))
		assert.Contains(t, c.expect(1, run).output(), "interrupted")
		assert.Empty(t, left())
	})
	c.step("a machine without user namespaces refuses", func(t *testing.T, c cluster) {
		// The limit belongs to the new user namespace, and not to the machine.
		run := c.spawn("unshare", "--map-root-user", "sh", "-c", `echo 0 >/proc/sys/user/max_user_namespaces && exec "$0" rehearse`, c.built("skegctl"))
		assert.Contains(t, c.expect(1, run).output(), "sysctl -w user.max_user_namespaces")
		assert.Empty(t, left())
	})

	bad := filepath.Join(filepath.Dir(good), "bad.tar")
	c.putKey("/registry/secrets/default/lost", "k8s:enc:secretbox:v1:forgotten:0123456789")
	c.putKey("/registry/podsecuritypolicy/old", "{}")
	c.ctl("etcd", "snapshot", bad)
	c.ctl("local", "down", "--dir", c.dir)
	c.step("an ordinary user verifies a good backup", func(t *testing.T, c cluster) {
		output, err := c.unprivileged(good, "etcd", "verify").CombinedOutput()
		require.NoError(t, err, "%s", output)
		t.Logf("%s", output)
		assert.Contains(t, string(output), "every object in it can be read")
	})
	c.step("a Secret without its key and an object without its API fail a backup", func(t *testing.T, c cluster) {
		census := c.report(1, "etcd", "verify", bad).Before
		require.NotNil(t, census)
		faults := map[string]rehearsal.Fault{}
		for _, object := range census.Unreadable {
			faults[object.Key] = object.Code
		}
		assert.Equal(t, map[string]rehearsal.Fault{
			"/registry/secrets/default/lost": rehearsal.FaultReadFailed, "/registry/podsecuritypolicy/old": rehearsal.FaultNotServed,
		}, faults)
		assert.Equal(t, census.Stored-2, census.Read)
	})
}

func TestLongAnUpgradeGoesOnOnlyIfItsRehearsalPasses(t *testing.T) {
	c := up(t, 1, header+"kubernetes: {version: 1.33.4}\nrollout: {minReady: 300ms}\napiServer: {shutdownDelay: 0s}\n")
	c.step("a rehearsal that fails stops the upgrade", func(t *testing.T, c cluster) {
		// The copy runs this machine's programs, of which the new API server does not start.
		supplied := t.TempDir()
		for _, version := range []string{"1.33.4", "1.34.3"} {
			parsed, err := config.ParseVersion(version)
			require.NoError(t, err)
			dir, err := binaries.Dir(t.Context(), parsed, nil)
			require.NoError(t, err)
			require.NoError(t, os.Mkdir(filepath.Join(supplied, version), 0o700))
			c.expect(0, c.spawn("cp", "-rs", dir, filepath.Join(supplied, version, "bin")))
		}
		server := filepath.Join(supplied, "1.34.3", "bin", "kube-apiserver")
		require.NoError(t, errors.Join(os.Remove(server), os.Symlink(c.built("skegctl"), server)))
		t.Setenv(binaries.Env, supplied)
		history := c.ctl("history")
		assert.Regexp(t, `(?s)Failed:\s+kube-apiserver.*the rehearsal failed`, c.refused(1, "upgrade", "--to", "1.34.3", "--rehearse"))
		assert.Equal(t, history, c.ctl("history"))
	})
	c.step("one that passes lets it go on", func(t *testing.T, c cluster) {
		output := c.refused(0, "upgrade", "--to", "1.34.3", "--rehearse")
		t.Log(output)
		assert.Regexp(t, `(?s)emulating 1.33 +Done.*after the change.*The rehearsal passed.*Stored revision`, output)
		assert.Equal(t, []string{"1.34.3"}, c.versions(one))
	})
}

func TestLongARehearsalGoesWithoutAKMSOrKubeletsAndFindsWhatAChangeHides(t *testing.T) {
	const keys = `"apiVersion: apiserver.config.k8s.io/v1\nkind: EncryptionConfiguration\n` +
		`resources: [{resources: [secrets], providers: [identity: {}, kms: {apiVersion: v2, name: vault, endpoint: 'unix://%s/kms.sock'}]}]"`
	dir := t.TempDir()
	settings := func(version, flags string) string {
		return header + fmt.Sprintf("kubernetes: {version: %s}\nrollout: {minReady: 300ms, soak: 6h, checks: [{name: never, objects: {apiVersion: v1, kind: Pod}}]}\n"+
			"apiServer: {shutdownDelay: 0s, extraArgs: {encryption-provider-config: keys.yaml, %s}, extraFiles: {keys.yaml: "+keys+"}}\n", version, flags, dir)
	}
	// There is no plugin, so this cluster serves requests without ever being ready.
	c := newCluster(t)
	starting := c.background("local", "up", "--dir", c.dir, "--subnet", c.subnet, "-f", c.write("cluster.yaml", settings("1.33.4", "")))
	objects := c.write("objects.yaml", `---
{apiVersion: autoscaling/v2, kind: HorizontalPodAutoscaler, metadata: {name: shop}, spec: {maxReplicas: 2, scaleTargetRef: {kind: Deployment, name: shop}}}
---
{apiVersion: v1, kind: Node, metadata: {name: w1, labels: {kubernetes.io/os: linux}}}
---
{apiVersion: apiextensions.k8s.io/v1, kind: CustomResourceDefinition, metadata: {name: widgets.example.com}, spec: {
  group: example.com, scope: Cluster, names: {plural: widgets, kind: Widget},
  conversion: {strategy: Webhook, webhook: {conversionReviewVersions: [v1], clientConfig: {service: {name: none, namespace: default}}}},
  versions: [{name: v1, served: true, storage: false, schema: {openAPIV3Schema: {type: object}}},
    {name: v2, served: true, storage: true, schema: {openAPIV3Schema: {type: object}}}]}}
`)
	certificates := filepath.Join(c.stateDir("n1"), "pki")
	kubectl := func(args ...string) bool {
		return c.tryKubectl(append(args, "--kubeconfig", os.DevNull,
			"--server", "https://"+c.address("n1")+":6443", "--certificate-authority", pki.CA.Cert(certificates),
			"--client-certificate", pki.SkegKubernetesClient.Cert(certificates), "--client-key", pki.SkegKubernetesClient.Key(certificates))...).code == 0
	}
	c.eventually(func() bool { return kubectl("apply", "--server-side", "--validate=false", "-f", objects) }, "the API server's first write:\n%s", &starting.stderr)
	// Only the webhook could rewrite this object, or list it together with others.
	c.putKey("/registry/example.com/widgets/old", `{"apiVersion": "example.com/v1", "kind": "Widget", "metadata": {"name": "old", "uid": "1"}}`)
	c.eventually(func() bool {
		return kubectl("patch", "crd/widgets.example.com", "--subresource", "status", "--type", "merge", "-p", `{"status": {"storedVersions": ["v1", "v2"]}}`)
	}, "a second stored version")
	c.putKey("/registry/secrets/default/vaulted", "k8s:enc:kms:v2:vault:0123456789")
	backup := filepath.Join(dir, "kms.tar")
	c.ctl("etcd", "snapshot", backup)
	require.NoError(t, starting.Process.Kill())
	c.ctl("local", "down", "--dir", c.dir)

	hiding := c.write("hiding.yaml", settings("1.34.3", `runtime-config: "autoscaling/v1=false,autoscaling/v2=false"`))
	report := c.report(1, "rehearse", "--snapshot", backup, "-f", hiding, "--timeout", "150s")
	assert.Subset(t, omitted(report), []string{"rollout.soak", "check never", "KMS plugin vault", "/registry/secrets", "conversion of widgets.example.com"})
	require.NotNil(t, report.After)
	assert.Equal(t, 1, report.Before.Skipped)
	assert.Empty(t, report.Before.Unreadable)
	assert.Equal(t, []rehearsal.Unreadable{
		{Key: "/registry/horizontalpodautoscalers/default/shop", Code: rehearsal.FaultNotServed, Reason: "no API serves it"},
	}, report.After.Unreadable)
}

func TestLongABackupOfAnIPv6ClusterIsVerified(t *testing.T) {
	assert.Contains(t, runApart(t, `set -e
bin/skegd init --state-dir state --skip-host-checks -f - <<END
`+header+`name: six
endpoint: https://[::1]:6443
network: {podSubnets: ["fd00:1::/56"], serviceSubnets: ["fd00:2::/112"]}
---
{apiVersion: skeg.dev/v1, kind: Node, name: n1, address: "::1", executor: process}
END
bin/skegd run --state-dir state 2>skegd.log &
export SKEGCONFIG=state/skegconfig
bin/skegctl health --wait 2m
bin/skegctl etcd snapshot backup.tar
kill $! && wait
bin/skegd stop --state-dir state
bin/skegctl etcd verify backup.tar --timeout 2m`), "every object in it can be read")
}
