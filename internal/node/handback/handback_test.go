package handback

import (
	"crypto/x509"
	"fmt"
	"net/netip"
	"os"
	"path"
	"regexp"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/client-go/tools/clientcmd"
	certutil "k8s.io/client-go/util/cert"

	"github.com/skeg-project/skeg/internal/model/versions"
	"github.com/skeg-project/skeg/internal/node/kubeadm"
	"github.com/skeg-project/skeg/internal/pkg/cmdline"
	"github.com/skeg-project/skeg/internal/pki/pki"
	"github.com/skeg-project/skeg/internal/testing/kubeadmtest"
	"github.com/skeg-project/skeg/internal/testing/kubetest"
	"github.com/skeg-project/skeg/pkg/config"
)

type args = map[string]config.Arg

func TestANodeOnWhichNothingHasChangedGetsItsOwnBytesBack(t *testing.T) {
	f := controlPlane(t, func(f *fixture) {
		kubeadmtest.Edit(t, f.Root, apiManifest, "    - kube-apiserver\n", "    - kube-apiserver\n    - --v=3 # by hand\n")
		f.Cluster.APIServer.ExtraArgs = args{"v": {"3"}}
	})
	restarted := f.Adopted[apiServer]
	restarted.Settings.Inputs.Restart, restarted.Settings.Keys.Revision = 5, 6
	f.rollOut()
	f.Current[apiServer] = restarted

	before := f.files()
	assert.Zero(t, f.check())
	manifests, err := f.Prepare(time.Now())
	require.NoError(t, err)
	require.Len(t, manifests, 4)
	for _, manifest := range manifests {
		assert.Equal(t, before[manifest.Path], string(manifest.Text))
	}
	assert.Equal(t, before, f.files())
}

func TestKubeadmAcceptsTheFilesAfterEverythingHasChanged(t *testing.T) {
	f := controlPlane(t)
	before, oldCA := f.files(), f.Keys.Signing().Kubernetes
	f.changeEverything()
	assert.Contains(t, fmt.Sprint(f.check().Obstacles), "install the packages kubelet, kubeadm and kubectl at "+upgraded.String())
	f.installKubelet(upgraded)
	findings := f.check()
	assert.Empty(t, findings.Obstacles)
	image := "registry.k8s.io/etcd:v" + versions.LinkedEtcd.String()
	assert.Contains(t, fmt.Sprint(findings.Differences), image)
	assert.Contains(t, f.Check(t.Context(), new(kubeadm.Findings)), image)

	pods := f.prepare()
	assert.Equal(t, image, pods[etcd].Spec.Containers[0].Image)
	assert.Equal(t, "registry.k8s.io/kube-scheduler:v"+upgraded.String(), pods[scheduler].Spec.Containers[0].Image)
	assert.Equal(t, "192.0.2.111:6443", pods[apiServer].Annotations["kubeadm.kubernetes.io/kube-apiserver.advertise-address.endpoint"])
	for name, pod := range pods {
		assert.NotRegexp(t, `192\.0\.2\.11\b`, pod.String(), name)
	}
	added, removed := f.changedFlags(pods[apiServer])
	assert.ElementsMatch(t, []string{
		"--advertise-address=192.0.2.111", "--audit-log-path=-", "--audit-policy-file=/etc/kubernetes/files/kube-apiserver/audit.yaml",
		"--encryption-provider-config=" + kubeadm.EncryptionFile,
	}, added)
	assert.Equal(t, []string{"--advertise-address=192.0.2.11"}, removed)
	assert.Contains(t, mountsOf(pods[apiServer]), FilesDir(apiServer))
	assert.Contains(t, f.text(flagsFile), "--node-ip=192.0.2.111")

	after := f.files()
	for file, text := range before {
		if after[file] != text && file != "/usr/bin/kubelet" {
			assert.Equal(t, text, after[path.Join(f.backupDir(), file)], "the copy of %s", file)
		}
	}
	f.requireConsistent()
	served, err := certutil.ParseCertsPEM([]byte(f.text(pki.APIServer.Cert(kubeadm.PKIDir))))
	require.NoError(t, err)
	chain := x509.NewCertPool()
	chain.AddCert(served[len(served)-1])
	_, err = served[0].Verify(x509.VerifyOptions{Roots: oldCA.Pool(), Intermediates: chain, DNSName: "10.96.0.1"})
	assert.NoError(t, err, "a pod from before the rotation cannot verify the API server")

	// These two phases verify the files that exist, and write only those that are missing.
	f.kubeadm("init", "phase", "certs", "all")
	assert.NotContains(t, f.kubeadm("init", "phase", "kubeconfig", "all", "--kubeconfig-dir="+f.onDisk(kubeadm.Dir)), "unexpected")
	assert.Equal(t, after, f.files())
	assert.Regexp(t, `etcd-peer .* 36\dd`, f.kubeadm("certs", "check-expiration"))
	for _, name := range []string{"apiserver", "etcd-server", "front-proxy-client"} {
		assert.Contains(t, f.kubeadm("certs", "renew", name), "renewed")
	}

	// The test's server has its own address, etcd and authorizers.
	var flags []string
	for _, flag := range cmdline.Line(pods[apiServer].Spec.Containers[0].Command).Flags()[1:] {
		if !slices.ContainsFunc([]string{"etcd-", "tls-", "advertise-", "secure-", "authorization-"}, func(s string) bool { return strings.HasPrefix(flag.Name, s) }) {
			flags = append(flags, strings.Replace(flag.Words[0], kubeadm.Dir, f.onDisk(kubeadm.Dir), 1))
		}
	}
	server, err := kubetest.NewServer(t.Context(), flags...)
	require.NoError(t, err)
	defer server.Close()
	kubetest.Create(t, server.REST, "/api/v1/namespaces/kube-system/secrets", `{"metadata": {"name": "s"}}`)
	stored, err := server.Etcd(t).Get(t.Context(), "/registry/secrets/kube-system/s")
	require.NoError(t, err)
	_, opened := f.Keys.Signing().OpenSecret(stored.Kvs[0].Value)
	assert.True(t, opened, "the Secret is not encrypted with skeg's key")
}

// requireConsistent checks that every certificate has its key and is from the present CA.
func (f *fixture) requireConsistent() {
	roots := f.Keys.Signing()
	signed := func(what string, pair pki.KeyPair, issuer pki.Name) {
		loaded, err := pair.TLS()
		require.NoError(f.t, err, what)
		require.True(f.t, roots.Authority(issuer).Signed(loaded.Leaf), what)
	}
	files := []leaf{{name: pki.CA, issuer: pki.CA}, {name: pki.EtcdCA, issuer: pki.EtcdCA}, {name: pki.FrontProxyCA, issuer: pki.FrontProxyCA}}
	for _, l := range append(files, f.leaves()...) {
		pair, err := pki.LoadPair(f.onDisk(kubeadm.PKIDir), l.name)
		require.NoError(f.t, err)
		signed(string(l.name), pair, l.issuer)
	}
	for _, name := range []string{"admin.conf", superAdmin, "controller-manager.conf", "scheduler.conf"} {
		rest, err := clientcmd.RESTConfigFromKubeConfig([]byte(f.text(path.Join(kubeadm.Dir, name))))
		require.NoError(f.t, err)
		require.Equal(f.t, roots.Kubernetes.Cert, string(rest.CAData), name)
		signed(name, pki.KeyPair{Cert: string(rest.CertData), Key: string(rest.KeyData)}, pki.CA)
	}
	signed(clientLink, combined([]byte(f.text(clientLink))), pki.CA)
	for _, file := range []pki.File{pki.ServiceAccountKey, pki.ServiceAccountPublicKey} {
		want, err := os.ReadFile(file.Path(f.PKI))
		require.NoError(f.t, err)
		require.Equal(f.t, string(want), f.text(file.Path(kubeadm.PKIDir)))
	}
}

func TestPrepareFinishesWhatAPowerCutLeftAtAnyFile(t *testing.T) {
	f := controlPlane(t)
	before := f.files()
	f.changeEverything()
	// Each round is cut off after one file. A key that has lost its certificate is made again, so then a round gets two.
	var last string
	for round := 0; ; round++ {
		require.Less(t, round, 100, "Prepare never runs out of work")
		p := f.plan(time.Now(), &kubeadm.Findings{})
		require.Empty(t, p.Obstacles)
		if len(p.edits) == 0 {
			break
		}
		require.NoError(t, p.apply(p.edits[0]))
		if p.edits[0].path == last {
			require.NoError(t, p.apply(p.edits[1]))
		}
		last = p.edits[0].path
	}
	f.requireConsistent()
	after := f.files()
	for file, text := range before {
		if after[file] != text {
			assert.Equal(t, text, after[path.Join(f.backupDir(), file)], "the copy of %s", file)
		}
	}
	assert.Equal(t, f.prepare(), f.prepare())
	assert.Equal(t, after, f.files())
}

func TestOnlyCertificatesThatAreNoLongerGoodAreIssuedAgain(t *testing.T) {
	f := controlPlane(t)
	changed := func(now time.Time) (names []string) {
		before := f.files()
		_, err := f.Prepare(now)
		require.NoError(t, err)
		for file, text := range before {
			if f.text(file) != text && !strings.HasSuffix(file, ".key") {
				names = append(names, path.Base(file))
			}
		}
		return names
	}
	f.Document.Overrides.Etcd.CertSANs = []string{"*.etcd.example.org"}
	assert.Equal(t, []string{"server.crt"}, changed(time.Now()))
	assert.Empty(t, changed(time.Now().AddDate(0, 10, 0)))
	assert.ElementsMatch(t, []string{
		"apiserver.crt", "apiserver-kubelet-client.crt", "apiserver-etcd-client.crt", "front-proxy-client.crt", "server.crt", "peer.crt",
		"healthcheck-client.crt", "admin.conf", superAdmin, "controller-manager.conf", "scheduler.conf", path.Base(clientLink),
	}, changed(time.Now().AddDate(2, 0, 0)))
}

func TestComponentsThatKubeadmStillRunsAreLeftAlone(t *testing.T) {
	f := controlPlane(t)
	for _, name := range []config.ComponentName{etcd, manager, scheduler, kubelet} {
		delete(f.Current, name)
	}
	before := f.files()
	manifests, err := f.Prepare(time.Now().AddDate(0, 0, 350))
	require.NoError(t, err)
	assert.Len(t, manifests, 1)
	for file, text := range before {
		assert.Equal(t, strings.Contains(file, "pki/apiserver") || strings.Contains(file, "proxy-client") || strings.HasSuffix(file, "admin.conf"), f.text(file) != text, file)
	}
	f.rotate()
	assert.Contains(t, fmt.Sprint(f.check().Obstacles), "kubeadm's etcd still uses it")
}

func TestExactlyTheChangedFlagsAreEdited(t *testing.T) {
	f := controlPlane(t, func(f *fixture) {
		kubeadmtest.Edit(t, f.Root, apiManifest, "--authorization-mode=Node,RBAC", "--authorization-mode=Node,RBAC,Webhook\n    - --v\n    - \"3\"")
		f.Cluster.APIServer.ExtraArgs = args{"authorization-mode": {"Node,RBAC,Webhook"}, "v": {"3"}}
		f.Cluster.ControllerManager.ExtraArgs = args{"bind-address": {"127.0.0.1"}, "flex-volume-plugin-dir": nil, "root-ca-file": {"/etc/ca.crt"}}
	})
	cluster := *f.Cluster
	for _, test := range []struct {
		name           config.ComponentName
		change         func(*config.Cluster)
		added, removed []string
	}{
		{apiServer, func(c *config.Cluster) {
			c.APIServer.ExtraArgs = args{"enable-admission-plugins": {"AlwaysPullImages"}, "oidc-client-id": {"$(A)"}}
		},
			[]string{"--authorization-mode=Node,RBAC", "--enable-admission-plugins=NodeRestriction,AlwaysPullImages", "--oidc-client-id=$$(A)"},
			[]string{"--authorization-mode=Node,RBAC,Webhook", "--enable-admission-plugins=NodeRestriction", "--v", "3"}},
		{apiServer, func(c *config.Cluster) {
			c.APIServer.ExtraArgs, c.APIServer.ShutdownDelay = args{"v": {"3"}, "authorization-config": {"./a"}}, config.Duration(time.Minute)
			c.APIServer.ExtraFiles = map[string]string{"a": ""}
		}, []string{"--authorization-config=/etc/kubernetes/files/kube-apiserver/a", "--shutdown-delay-duration=1m0s"}, []string{"--authorization-mode=Node,RBAC,Webhook"}},
		{manager, func(c *config.Cluster) {
			c.ControllerManager.ExtraArgs, c.Network.PodSubnets = nil, []config.Subnet{netip.MustParsePrefix("10.244.0.0/15")}
		}, []string{"--bind-address=192.0.2.11", "--cluster-cidr=10.244.0.0/15"}, []string{"--bind-address=127.0.0.1", "--cluster-cidr=10.244.0.0/16"}},
		{etcd, func(c *config.Cluster) {
			c.Etcd.Version, c.Etcd.ExtraArgs = versions.NewestEtcd.Preferred(), args{"feature-gates": {"CompactHashCheck=true"}}
		}, []string{"--feature-gates=CompactHashCheck=true,InitialCorruptCheck=true", "--watch-progress-notify-interval=5s"},
			[]string{"--experimental-initial-corrupt-check=true", "--experimental-watch-progress-notify-interval=5s"}},
		{etcd, func(c *config.Cluster) {
			c.Etcd.Env, c.Etcd.ExtraArgs = map[string]string{"ETCD_SNAPSHOT_COUNT": "5"}, args{etcdMetricsFlag: {"http://0.0.0.0:9379"}}
		}, []string{"--listen-metrics-urls=http://0.0.0.0:9379,http://127.0.0.1:2381"}, []string{"--listen-metrics-urls=http://127.0.0.1:2381", "--snapshot-count=10000"}},
	} {
		*f.Cluster = cluster
		test.change(f.Cluster)
		f.rollOut()
		pod := f.prepare()[test.name]
		added, removed := f.changedFlags(pod)
		assert.ElementsMatch(t, test.added, added)
		assert.ElementsMatch(t, test.removed, removed)
		if test.name == manager {
			assert.Equal(t, "192.0.2.11", pod.Spec.Containers[0].LivenessProbe.HTTPGet.Host, "the probe must follow --bind-address")
		}
	}
}

func TestTheRestOfThePodFollowsItsSettings(t *testing.T) {
	f := controlPlane(t, func(f *fixture) {
		kubeadmtest.Edit(t, f.Root, apiManifest, "    volumeMounts:\n", "    env: [{name: OLD, value: a}, {name: KEPT, value: b}]\n    volumeMounts:\n    - {name: old, mountPath: /old}\n")
		kubeadmtest.Edit(t, f.Root, apiManifest, "  volumes:\n", "  volumes:\n  - {name: old, hostPath: {path: /old}}\n")
		kubeadmtest.Write(t, f.Root, "/old/file", "")
		f.Cluster.APIServer.Env = map[string]string{"OLD": "a", "KEPT": "b"}
		f.Cluster.APIServer.ExtraVolumes = []config.Volume{{Path: "/old", Writable: true}, {Path: kubeadm.PKIDir}}
	})
	f.Cluster.APIServer.Component = config.Component{Env: map[string]string{"KEPT": "b"}, ExtraArgs: args{"anonymous-auth": {"false"}}}
	f.Document.Overrides.APIServer = config.Component{
		Env: map[string]string{"NEW": "c"}, ExtraVolumes: []config.Volume{{Path: "/new", Writable: true}},
		Resources: config.Resources{Limits: map[string]string{"cpu": "200m"}},
	}
	f.Cluster.Scheduler.ExtraFiles = map[string]string{"s.yaml": "kubeconfig: " + pki.SchedulerKubeconfig.Path(f.PKI)}
	f.rollOut()

	pod := f.prepare()[apiServer]
	container, mounts := pod.Spec.Containers[0], mountsOf(pod)
	assert.Equal(t, []corev1.EnvVar{{Name: "KEPT", Value: "b"}, {Name: "NEW", Value: "c"}}, container.Env)
	assert.Equal(t, "200m", container.Resources.Limits.Cpu().String())
	assert.Empty(t, container.Resources.Requests, "kubeadm's request is above the limit")
	assert.Subset(t, mounts, []string{"/new", kubeadm.PKIDir})
	assert.NotContains(t, mounts, "/old")
	assert.Len(t, pod.Spec.Volumes, len(mounts))
	assert.NotNil(t, container.LivenessProbe.TCPSocket, "an HTTP probe would get 401")

	file := FilesDir(scheduler) + "/s.yaml"
	assert.Equal(t, "kubeconfig: /etc/kubernetes/scheduler.conf", f.text(file))
	info, err := os.Stat(f.onDisk(file))
	require.NoError(t, err)
	assert.Equal(t, secret, info.Mode())
}

func TestAFileThatWasAdoptedIsUsedUntilItChanges(t *testing.T) {
	f := controlPlane(t, func(f *fixture) {
		kubeadmtest.Write(t, f.Root, "/etc/audit/policy.yaml", "old")
		kubeadmtest.Edit(t, f.Root, apiManifest, "    - kube-apiserver\n", "    - kube-apiserver\n    - --audit-policy-file=/etc/audit/policy.yaml\n")
		f.Cluster.APIServer.Component = config.Component{
			ExtraArgs: args{"audit-policy-file": {"policy.yaml"}}, ExtraFiles: map[string]string{"policy.yaml": "old"},
			ExtraVolumes: []config.Volume{{Path: "/etc/oidc"}},
		}
	})
	added, _ := f.changedFlags(f.prepare()[apiServer])
	assert.Empty(t, added)
	assert.Equal(t, "old", f.text(FilesDir(apiServer)+"/policy.yaml"), "`kubeadm upgrade` will name this copy")

	f.Document.Overrides.APIServer = config.Component{ExtraArgs: args{"oidc-ca-file": {"/etc/oidc/next.crt"}}, ExtraFiles: map[string]string{"policy.yaml": "new"}}
	f.rollOut()
	pod := f.prepare()[apiServer]
	added, _ = f.changedFlags(pod)
	assert.ElementsMatch(t, []string{"--audit-policy-file=" + FilesDir(apiServer) + "/policy.yaml", "--oidc-ca-file=/etc/oidc/next.crt"}, added)
	assert.Equal(t, "new", f.text(FilesDir(apiServer)+"/policy.yaml"))
	assert.Subset(t, mountsOf(pod), []string{FilesDir(apiServer), "/etc/oidc"})
}

func TestANodesOwnKubeletSettingsWinOverTheClusters(t *testing.T) {
	own := func(text string) config.Component {
		return config.Component{ExtraArgs: args{configDirFlag: {"."}}, ExtraFiles: map[string]string{"node.conf": text}}
	}
	f := controlPlane(t, func(f *fixture) {
		kubeadmtest.Edit(t, f.Root, configFile, "kind:", "maxPods: 50\nkind:")
		f.Document.Overrides.Kubelet = own("maxPods: 50")
	})
	flags := f.text(flagsFile)
	f.Cluster.Kubelet.Config = config.JSON(`{"maxPods": 200}`)
	f.rollOut()
	assert.Zero(t, f.check())
	for want, overrides := range map[string]config.Component{"maxPods: 60\n": own("maxPods: 60"), "maxPods: 200\n": {}} {
		f.Document.Overrides.Kubelet = overrides
		f.rollOut()
		f.prepare()
		assert.Contains(t, f.text(configFile), want)
		assert.Equal(t, flags, f.text(flagsFile))
	}
}

func mountsOf(pod corev1.Pod) (paths []string) {
	for _, mount := range pod.Spec.Containers[0].VolumeMounts {
		paths = append(paths, mount.MountPath)
	}
	return paths
}

func TestAWorkerGetsSkegsCertificateAndItsChangedSettings(t *testing.T) {
	cp := controlPlane(t)
	root, command := kubeadmtest.Worker(t, adoptedAt)
	f := adopt(t, root, command, config.RoleWorker, cp.Keys.Signing().Public(), func(f *fixture) {
		kubeadmtest.Write(t, root, kubeadm.Dir+"/kubelet.conf", regexp.MustCompile(`https://\S+`).ReplaceAllString(f.text(kubeadm.Dir+"/kubelet.conf"), kubeadmtest.Endpoint))
		kubeadmtest.Edit(t, root, configFile, "kind:", "maxPods: 50\npodPidsLimit: 99\nkind:")
		f.Cluster.Kubelet.Config = config.JSON(`{"maxPods": 50, "podPidsLimit": 99, "serverTLSBootstrap": false}`)
	})
	assert.Zero(t, f.check())
	cert, key, err := certutil.GenerateSelfSignedCertKeyWithOptions(certutil.SelfSignedCertKeyOptions{Host: kubeadmtest.Name, MaxAge: time.Minute})
	require.NoError(t, err)
	kubeadmtest.Write(t, root, kubeadm.KubeletDir+"/pki/kubelet.crt", string(cert))
	kubeadmtest.Write(t, root, kubeadm.KubeletDir+"/pki/kubelet.key", string(key))
	before, adopted := f.files(), *f.Cluster

	cp.rotate()
	f.Keys = pki.FirstKeys(cp.Keys.Signing().Public())
	f.Cluster.Endpoint, f.Cluster.Kubernetes.Version = "https://new.example.com", config.Version{Major: 1, Minor: 35, Patch: 4}
	f.Cluster.Kubelet = config.Kubelet{
		Config: config.JSON(`{"maxPods": 200, "resolvConf": "resolv.conf"}`), ExtraFiles: map[string]string{"resolv.conf": "nameserver 192.0.2.53"},
		ExtraArgs: args{"v": {"2"}}, Env: map[string]string{"HTTPS_PROXY": `http://a%20"b@proxy`},
	}
	f.rollOut()
	_, err = f.Prepare(time.Now())
	require.ErrorContains(t, err, "skeg's kubelet has no valid one")
	require.Equal(t, before, f.files())

	pair, err := pki.Issue(cp.Keys.Signing().Kubernetes, pki.Request{CommonName: "system:node:cp1", Client: true, Lifetime: time.Hour}, time.Now())
	require.NoError(t, err)
	kubeadmtest.Write(t, f.PKI, "kubelet/kubelet-client-current.pem", pair.Cert+pair.Key)
	assert.Empty(t, f.prepare())
	_, err = os.Readlink(f.onDisk(clientLink))
	assert.NoError(t, err, "the kubelet rotates only a link")
	assert.Equal(t, pair.Cert+pair.Key, f.text(clientLink))
	assert.Equal(t, cp.Keys.Signing().Kubernetes.Cert, f.text(pki.CA.Cert(kubeadm.PKIDir)))
	assert.NoFileExists(t, f.onDisk(pki.CA.Key(kubeadm.PKIDir)))
	assert.NoFileExists(t, f.onDisk(kubeadm.KubeletDir+"/pki/kubelet.crt"))
	assert.NoFileExists(t, f.onDisk(kubeadm.KubeletDir+"/pki/kubelet.key"))
	assert.Contains(t, f.text(f.Original.Kubelet.Kubeconfig), "server: https://new.example.com\n")
	assert.Equal(t, `KUBELET_KUBEADM_ARGS="--container-runtime-endpoint=unix:///run/containerd/containerd.sock --hostname-override=cp1 --v=2"`+"\n", f.text(flagsFile))
	assert.Contains(t, f.text(envDropIn), "[Service]\n"+`Environment="HTTPS_PROXY=http://a%%20\"b@proxy"`+"\n")
	want, err := fieldsOf([]byte(before[configFile]))
	require.NoError(t, err)
	delete(want, "podPidsLimit")
	want["maxPods"] = []byte("200")
	want.setText("resolvConf", "/etc/kubernetes/files/kubelet/resolv.conf")
	assert.YAMLEq(t, string(want.json()), f.text(configFile))

	// The undo is given up, and the settings are changed back before the next.
	*f.Cluster = adopted
	f.rollOut()
	f.prepare()
	assert.Equal(t, before[configFile], f.text(configFile))
	assert.Equal(t, before[flagsFile], f.text(flagsFile))
	assert.Empty(t, f.text(envDropIn))
}

func TestAnObstacleIsNamedAndNothingIsWritten(t *testing.T) {
	t.Parallel()
	for want, change := range map[string]func(*fixture){
		"a rotation is under way": func(f *fixture) { f.Keys.Rotation.Phase = pki.PhaseRetire },
		"emulating 1.33": func(f *fixture) {
			soaking := f.Current[apiServer]
			soaking.Settings.Emulate = versions.MinorOf(adoptedAt)
			f.Current[apiServer] = soaking
		},
		"depends on skeg's floating address":  func(f *fixture) { f.Cluster.VIP.Address = netip.MustParseAddr("192.0.2.100") },
		"lacks the key that encrypts Secrets": func(f *fixture) { kubeadmtest.Write(t, f.PKI, string(pki.EncryptionConfig), "") },
		"/etc/default/kubelet:2: it sets --v": func(f *fixture) {
			kubeadmtest.Write(t, f.Root, "/etc/default/kubelet", "# --v=1\nKUBELET_EXTRA_ARGS=--v=4 --vmodule=a=1\n")
		},
		"--system-reserved has a space": func(f *fixture) {
			f.Document.Overrides.Kubelet.ExtraArgs = args{"system-reserved": {"cpu=1, memory=1Gi"}}
			f.rollOut()
		},
		"--oidc-ca-file names a file in": func(f *fixture) {
			f.Cluster.APIServer.ExtraArgs["oidc-ca-file"] = config.Arg{pki.CA.Cert(f.PKI)}
			f.rollOut()
		},
	} {
		f := newControlPlane(t)
		f.changeEverything()
		f.installKubelet(upgraded)
		change(f)
		before, obstacles := f.files(), f.check().Obstacles
		require.Len(t, obstacles, 1, want)
		assert.Contains(t, obstacles[0].String(), want)
		_, err := f.Prepare(time.Now())
		assert.ErrorContains(t, err, want)
		assert.Equal(t, before, f.files())
	}
}
