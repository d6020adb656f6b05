package configdoc_test

import (
	_ "embed"
	"encoding/binary"
	"encoding/json"
	"fmt"
	"net/netip"
	"strings"
	"testing"
	"unicode/utf16"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/skeg-project/skeg/internal/model/configdoc"
	"github.com/skeg-project/skeg/pkg/config"
)

//go:embed testdata/full.yaml
var full string

// The first line after head is line 5, and after nodeHead line 3.
const (
	head     = "apiVersion: skeg.dev/v1\nkind: Cluster\nname: prod\nendpoint: https://k8s.example.com:6443\n"
	nodeHead = "apiVersion: skeg.dev/v1\nkind: Node\n"
)

var digest = "sha256:" + strings.Repeat("a", 64)

func doc(text string) configdoc.Source { return configdoc.Source{Name: "c.yaml", Text: []byte(text)} }

func parse(t require.TestingT, src configdoc.Source) *config.Cluster {
	cluster, err := configdoc.ParseCluster(src)
	require.NoError(t, err, "in:\n%s", src.Text)
	return cluster
}

func split(t require.TestingT, text string) configdoc.File {
	file, err := configdoc.Split("c.yaml", []byte(text))
	require.NoError(t, err)
	return file
}

func assertProblem(t *testing.T, err error, want string) {
	t.Helper()
	var bad *configdoc.Error
	if assert.ErrorAs(t, err, &bad, "wanted %s", want) {
		assert.Len(t, bad.Problems, 1, "%v", err)
		assert.Contains(t, err.Error(), want)
	}
}

func TestDefaultsFillWhatIsLeftOut(t *testing.T) {
	got, err := json.Marshal(parse(t, doc(head+"scheduler:\naddons: [{name: a, inline: x}]\n")))
	require.NoError(t, err)
	assert.JSONEq(t, `{"apiVersion":"skeg.dev/v1","kind":"Cluster","name":"prod","endpoint":"https://k8s.example.com:6443",
		"network":{"podSubnets":["10.244.0.0/16"],"serviceSubnets":["10.96.0.0/12"],"dnsDomain":"cluster.local"},
		"kubernetes":{"version":"1.37.2","imageRepository":"registry.k8s.io"},"apiServer":{"shutdownDelay":"5s"},
		"controllerManager":{},"scheduler":{},"etcd":{"snapshots":{"every":"6h0m0s","keep":20}},"kubelet":{"controlPlaneTaint":true},
		"proxy":{"enabled":true},"coreDNS":{"enabled":true},"addons":[{"name":"a","enabled":true,"inline":"x"}],
		"rollout":{"stepTimeout":"5m0s","minReady":"1s","onFailure":"rollback","emulate":true,"prePull":true,
		"maxUnavailableWorkers":1,"drain":{"enabled":true,"timeout":"5m0s","gracePeriod":"0s"}},
		"certificates":{"lifetime":"8760h0m0s"}}`, string(got))

	node, err := configdoc.ParseNode(doc(nodeHead))
	require.NoError(t, err)
	assert.Equal(t, &config.Node{
		APIVersion: config.APIVersion, Kind: config.KindNode, Role: config.RoleControlPlane, Executor: config.ExecutorProcess,
		CRISocket: "unix:///run/containerd/containerd.sock",
		Balancer:  config.Balancer{Address: netip.MustParseAddr("127.0.0.1"), APIServerPort: 7445, EtcdPort: 7446},
	}, node)
}

func TestValuesKeepTheirSpelling(t *testing.T) {
	cluster := parse(t, doc(head+`kubernetes: {version: v1.33.4}
scheduler:
  extraArgs: {--v: 0o7, a_b: 1.10, c: yes, d: [1, 2], e: null, f: "x\n--y", g: ""}
  env: &env {A: 010, B: 1e3, C: 2001-01-01}
etcd:
  env: {<<: *env, A: own}
kubelet: {config: {maxPods: '200', failSwapOn: no, runOnce: 'true', clusterDomain: no, kubeReserved: {cpu: 1.10}, syncFrequency: 0, clusterDNS: null}}
`))
	assert.Equal(t, "1.33.4", cluster.Kubernetes.Version.String())
	assert.Equal(t, map[string]config.Arg{
		"v": {"0o7"}, "a-b": {"1.10"}, "c": {"yes"}, "d": {"1", "2"}, "e": nil, "f": {"x\n--y"}, "g": {""},
	}, cluster.Scheduler.ExtraArgs)
	assert.Equal(t, map[string]string{"A": "010", "B": "1e3", "C": "2001-01-01"}, cluster.Scheduler.Env)
	assert.Equal(t, map[string]string{"A": "own", "B": "1e3", "C": "2001-01-01"}, cluster.Etcd.Env)
	assert.JSONEq(t, `{"failSwapOn":false,"runOnce":true,"maxPods":200,"clusterDomain":"no","kubeReserved":{"cpu":"1.10"},"syncFrequency":"0","clusterDNS":null}`, string(cluster.Kubelet.Config))
}

func TestAddonPatchesAreStoredAsJSON(t *testing.T) {
	patches := parse(t, doc(head+`coreDNS:
  patches:
    - patch: {kind: Deployment, metadata: {name: coredns}, spec: null}
    - target: {kind: Service}
      patch: |
        - {op: remove, path: /spec/x}
`)).CoreDNS.Patches
	assert.JSONEq(t, `{"kind":"Deployment","metadata":{"name":"coredns"},"spec":null}`, string(patches[0].Patch))
	assert.JSONEq(t, `[{"op":"remove","path":"/spec/x"}]`, string(patches[1].Patch))
}

func TestBadClustersAreRefusedWithLineAndCause(t *testing.T) {
	for text, want := range map[string]string{
		"kubernetes: {version: 1.30}":                                  ":5: kubernetes.version: version 1.30 has no patch number",
		"kubelet: {version: 1.38.0}":                                   ":5: kubelet.version: kubelet.version 1.38.0 is newer",
		"metrics: {port: 10259}":                                       ":5: metrics.port: 10259 is the port of skeg's API or of a component",
		"serviceAccounts: {keyType: RSA}":                              `did you mean "rsa"?`,
		"metrics: {port: 50000}":                                       "choose another",
		"metrics: {port: 70000}":                                       "not a port",
		"kubelet: {version: 1.20.0}":                                   "too old",
		"kubelet: {config: [a]}":                                       "must be a mapping",
		"schedular: {}":                                                `:5: schedular: unknown field: did you mean "scheduler"?`,
		"etcd:\n  extraargs: {}":                                       `:6: etcd.extraargs: unknown field: did you mean "extraArgs"?`,
		"name: again":                                                  ":5: name: duplicate key: it is already set on line 3",
		"etcd:\n\timage: a":                                            ":6: a tab",
		"etcd:\n  image: a\n\tenv: {}":                                 ":7: a tab",
		"etcd:\n  env:\n    A: b\n   B: c\nproxy: {}":                  ":8: not valid YAML",
		"etcd: {env: {A: *hunter2}}":                                   ":5: an alias with no anchor",
		"etcd: {env: {A: !x y}}":                                       "tags are not supported",
		"proxy:\u00a0{}\netcd: {}":                                     "no-break space",
		"```":                                                          ":5: a Markdown code fence",
		"# caf\xe9":                                                    ":5: not valid UTF-8",
		"apiServer: {extraArgs: {--etcd_servers: x}}":                  "skeg owns --etcd-servers: skeg connects",
		"etcd: {extraArgs: {data-dir: null}}":                          "skeg owns --data-dir",
		"scheduler: {extraArgs: {v: 1, --v: 2}}":                       "duplicate flag",
		"scheduler: {extraArgs: {--v=2: }}":                            "name: value",
		"scheduler: {extraArgs: {a b: 1}}":                             "not a flag name",
		"scheduler: {extraArgs: [--v=2]}":                              "must be a mapping of flag: value",
		`scheduler: {extraArgs: {v: "\0"}}`:                            "NUL",
		"scheduler: {extraFiles: {../x: a}}":                           "plain file name",
		"scheduler: {env: {1A: b}}":                                    "not a variable name",
		"scheduler: {image: 'https://a/b'}":                            "image reference",
		"apiServer: {certSANs: ['a:443']}":                             "certSANs[0]",
		"apiServer: {certSANs: a}":                                     "must be a list",
		"apiServer: {shutdownDelay: 5}":                                "not a duration",
		"etcd: {resources: {limits: {cpu: 1e999999999}}}":              "not a quantity",
		"etcd: {resources: {limits: {memroy: 1Gi}}}":                   `did you mean "memory"?`,
		"etcd: {resources: {requests: {cpu: 2}, limits: {cpu: 500m}}}": "above the limit",
		"network: {podSubnets: [10.96.0.0/16]}":                        "overlaps the service subnet 10.96.0.0/12",
		"network: {podSubnets: [10.244.0.1/16]}":                       "did you mean 10.244.0.0/16?",
		"network: {podSubnets: [10.244.0.0/25]}":                       "each node takes a /24",
		"network: {podSubnets: [10.1.0.0/16, 10.2.0.0/16]}":            "one IPv4 and one IPv6",
		"network: {podSubnets: [10.1.0.0/16, 'fd00::/40']}":            "at most a /48",
		"network: {podSubnets: ['fd00::/56']}":                         "no pod subnet of its IP family",
		"network: {podSubnets: [ten]}":                                 `"ten" is not a subnet`,
		"network: {serviceSubnets: [11.0.0.0/8]}":                      "at most a /12",
		"network: {serviceSubnets: [11.0.0.0/29]}":                     "too small",
		"rollout: {onFailure: rolback}":                                `did you mean "rollback"?`,
		"rollout: {minReady: 10m}":                                     "shorter than stepTimeout",
		"rollout: {maxUnavailableWorkers: 0}":                          "at least 1",
		"rollout: {drain: {gracePeriod: 500ms}}":                       "whole seconds",
		"rollout: {drain: {gracePeriod: -1s}}":                         "whole seconds",
		"rollout: {drain: {gracePeriod: 5m}}":                          "shorter than timeout",
		"certificates: {lifetime: 59s}":                                "from 1m to 43800h",
		"certificates: {lifetime: 43801h}":                             "from 1m to 43800h",
		"etcd: {extraVolumes: [{path: a}]}":                            "extraVolumes[0].path: must be an absolute path",
		"etcd: {extraVolumes: [{path: /a/..}]}":                        "root directory",
		"etcd: {extraVolumes: [{path: /a/}]}":                          `write the path as "/a"`,
		"etcd: {extraVolumes: [{path: /a}, {path: /a}]}":               "extraVolumes[1].path: a second volume",
		"proxy: {enabled: maybe}":                                      "not true or false",
		"addons: [{name: coredns, inline: x}]":                         "reserved",
		"addons: [{name: A, inline: x}]":                               "DNS label",
		"addons: [{name: a, inline: x}, {name: a, inline: x}]":         "addons[1].name: a second add-on",
		"addons: [{name: a}]":                                          "needs a source",
		"addons: [{name: a, file: [x]}]":                               `did you mean "files"?`,
		"addons: [{name: a, inline: x, files: [y]}]":                   "takes one source",
		"addons: [{name: a, url: 'https://example.com'}]":              "url needs sha256",
		"addons: [{name: a, digest: abc}]":                             "must be sha256:",
		"proxy: {patches: [{patch: {spec: {}}}]}":                      "needs a target",
		"proxy: {patches: [{target: {kind: A}, patch: [{op: ad}]}]}":   `did you mean "add"?`,
	} {
		_, err := configdoc.ParseCluster(doc(head + text))
		assertProblem(t, err, want)
	}
}

func TestBadKubeletSettingsAreRefusedWithLineAndCause(t *testing.T) {
	for text, want := range map[string]string{
		"config:\n    maxpods: 1":                                     `:7: kubelet.config.maxpods: unknown field: did you mean "maxPods"?`,
		"config: |\n    port: 1\n    maxPod: 1":                       `:8: kubelet.config.maxPod: unknown field: did you mean "maxPods"?`,
		"config: {tracing: {endpont: a}}":                             `did you mean "endpoint"?`,
		"config: {registerWithTaints: [{kye: a}]}":                    `registerWithTaints[0].kye: unknown field`,
		"config: {maxPods: many}":                                     `:6: kubelet.config.maxPods: "many" is not a whole number`,
		"config: {maxPods: 3000000000}":                               "fits int32",
		"config: {maxPods: [1]}":                                      "must be a single value",
		"config: {featureGates: {A: 1}}":                              "not true or false",
		"config: {syncFrequency: 5}":                                  "not a duration",
		"config: {clusterDNS: 10.0.0.1}":                              "must be a list",
		"config: {clusterDNS: [null]}":                                "is empty",
		"config: {authentication: off}":                               "must be a mapping",
		"config: {reservedMemory: [{limits: {memory: 1e999999999}}]}": "not a quantity",
		"config: {kind: Kubelet}":                                     "must be KubeletConfiguration",
		"config: {staticPodPath: null}":                               "staticPodPath: skeg owns this field: skeg writes",
		"config:\n    authentication:\n      x509: {clientCAFile: a}": ":8: kubelet.config.authentication.x509.clientCAFile: skeg owns",
		"extraArgs: {--root_dir: a}":                                  "skeg owns --root-dir",
		"extraFiles: {config.yaml: a}":                                "the file that skeg writes",
		"env: {1A: b}":                                                "not a variable name",
	} {
		_, err := configdoc.ParseCluster(doc(head + "kubelet:\n  " + text))
		assertProblem(t, err, want)
	}
}

func TestAWorkerTakesOrdinaryLabelsAndKubeletOverrides(t *testing.T) {
	node, err := configdoc.ParseNode(doc(nodeHead + "role: worker\nlabels: {node-role.kubernetes.io/db: ''}\noverrides: {etcd: {}, kubelet: {extraArgs: {v: 2}}}"))
	require.NoError(t, err)
	assert.Equal(t, config.Arg{"2"}, node.Overrides.Kubelet.ExtraArgs["v"])
}

func TestBadNodesAreRefusedWithLineAndCause(t *testing.T) {
	for text, want := range map[string]string{
		"name: CP_1":                   ":3: name:",
		"address: 0.0.0.0":             "peers can reach",
		"address: cp1":                 "not an IP address",
		"role: control-plane":          `did you mean "controlplane"?`,
		"labels: {a: b c}":             "labels.a",
		"taints: [{key: a}]":           "taints[0].effect",
		"balancer: {etcdPort: 7445}":   "must differ",
		"balancer: {etcdPort: 70000}":  "not a port",
		"balancer: {address: 1.2.3.4}": "loopback",
		"overrides: {etcd: {extraArgs: {force-new-cluster: true}}}": "skeg owns --force-new-cluster",

		"criSocket: /run/a.sock":                                        ":3: criSocket: must be unix://",
		"criSocket: unix://run/a.sock":                                  "an absolute path",
		"criSocket: unix:///run/a?b":                                    "must be unix://",
		"criSocket: unix:///run/../a.sock":                              `write the path as "/a.sock"`,
		"criSocket: unix:///" + strings.Repeat("a", 107):                "at most 107 bytes",
		"overrides: {kubelet: {image: a}}":                              "overrides.kubelet.image: does not apply",
		"overrides: {kubelet: {config: {a: b}}}":                        "overrides.kubelet.config: unknown field",
		"overrides: {kubelet: {extraArgs: {node-ip: a}}}":               "skeg owns --node-ip",
		"role: worker\noverrides: {etcd: {env: {A: b}}}":                ":4: overrides.etcd: a worker runs no etcd",
		"role: worker\nlabels: {node-role.kubernetes.io/master: ''}":    "a worker may not",
		"role: worker\nlabels: {node-restriction.kubernetes.io/a: b}":   "a worker may not",
		"role: worker\nlabels: {x.node-restriction.kubernetes.io/a: b}": "a worker may not",
	} {
		_, err := configdoc.ParseNode(doc(nodeHead + text))
		assertProblem(t, err, want)
	}
}

func TestAllProblemsComeAtOnceWithTheFilesLineNumbers(t *testing.T) {
	file := split(t, nodeHead+"---\n# nothing\n---\napiVersion: skeg.dev/v1\nkind: Cluster\nendpoint: k8s:6443\nproxi: {}\n")
	_, err := configdoc.ParseCluster(*file.Cluster)
	assert.EqualError(t, err, `c.yaml:6: name: is required
c.yaml:8: endpoint: must be an https URL, such as https://k8s.example.com:6443
c.yaml:9: proxi: unknown field: did you mean "proxy"?`)
}

func TestSplitRefusesWhatIsNotOneDocumentOfEachKind(t *testing.T) {
	for text, want := range map[string]string{
		"# nothing\n":           "holds no Cluster or Node document",
		head + "---\n" + head:   ":7: kind: a second Cluster",
		head + nodeHead[24:]:    "duplicate key",
		"kind: cluster":         `did you mean "Cluster"?`,
		"a: b\nKind: Cluster":   `:2: Kind: unknown field: did you mean "kind"?`,
		"- a":                   "must be a mapping",
		"{kind: Node}\nname: a": ":2:",
	} {
		_, err := configdoc.Split("c.yaml", []byte(text))
		assertProblem(t, err, want)
	}
}

func TestOversizedInputIsRefusedWithTheLimit(t *testing.T) {
	bomb := "a0: &a0 [x, x, x, x, x, x, x, x, x]\n"
	for i := 1; i < 20; i++ {
		bomb += fmt.Sprintf("a%d: &a%d [%s]\n", i, i, strings.Repeat(fmt.Sprintf("*a%d,", i-1), 9))
	}
	for _, tc := range []struct{ text, want string }{
		{bomb, "limit of 100000 values"},
		{"a: &a " + strings.Repeat("x", 100<<10) + "\nb: [" + strings.Repeat("*a,", 30) + "]", "limit of 2 MiB"},
		{"a: &a [*a]", "limit of 64 levels"},
		{"a: " + strings.Repeat("[", 100) + strings.Repeat("]", 100), "limit of 64 levels"},
		{strings.Repeat("#", configdoc.MaxSize), "limit of 512 KiB"},
		{"addons:\n" + strings.Repeat("- {name: a}\n", 101), "limit of 100"},
	} {
		_, err := configdoc.ParseCluster(doc(head + tc.text))
		assertProblem(t, err, tc.want)
	}
}

func TestEverySavedFormReadsTheSame(t *testing.T) {
	read := func(text string) (*config.Cluster, *config.Node) {
		file := split(t, text)
		node, err := configdoc.ParseNode(*file.Node)
		require.NoError(t, err)
		cluster := parse(t, *file.Cluster)
		require.NoError(t, configdoc.CheckNode(*file.Node, cluster))
		return cluster, node
	}
	cluster, node := read(full)
	clusterJSON, err := json.MarshalIndent(cluster, "", "\t")
	require.NoError(t, err)
	nodeJSON, err := json.Marshal(node)
	require.NoError(t, err)
	windows := "\ufeff" + strings.ReplaceAll(full, "\n", "\r\n")
	var wide []byte
	for _, unit := range utf16.Encode([]rune(windows)) {
		wide = binary.LittleEndian.AppendUint16(wide, unit)
	}
	for name, text := range map[string]string{
		"Notepad":      windows,
		"PowerShell":   string(wide),
		"DOS":          windows + "\x1a",
		"concatenated": strings.Replace(full, "---\n", "--- # next\n\ufeff", 1),
		"markers":      "%YAML 1.2\n---\n" + full + "...\n---\n# nothing\n---",
		"stray tabs":   strings.Replace(full, "\n\n", "\n\t\n", 1),
		"JSON":         string(clusterJSON) + "\n---\n" + string(nodeJSON),
		"jq":           string(clusterJSON) + "\n" + string(nodeJSON),
	} {
		gotCluster, gotNode := read(text)
		assert.Equal(t, cluster, gotCluster, name)
		assert.Equal(t, node, gotNode, name)
	}
	file := split(t, windows)
	assert.Equal(t, full, string(file.Cluster.Text)+"---\n"+string(file.Node.Text))
}

func TestWhatCannotChangeIsRefused(t *testing.T) {
	cluster, nodes := parse(t, doc(head)), []netip.Addr{netip.MustParseAddr("10.1.0.5")}
	require.NoError(t, configdoc.CheckClusterChange(cluster, doc(head+"network: {podSubnets: [10.2.0.0/16]}"), nodes))
	for text, want := range map[string]string{
		strings.Replace(head, "prod", "test", 1):           ":3: name: cannot change from prod to test",
		head + "network: {serviceSubnets: [10.97.0.0/16]}": ":5: network.serviceSubnets: cannot change",
		head + "network: {dnsDomain: other}":               "dnsDomain: cannot change",
		head + "network: {podSubnets: [10.1.0.0/16]}":      "contains the node address 10.1.0.5",
	} {
		assertProblem(t, configdoc.CheckClusterChange(cluster, doc(text), nodes), want)
	}
	assertProblem(t, configdoc.CheckNode(doc(nodeHead+"address: 10.244.1.1"), cluster), ":3: address: 10.244.1.1 is inside")
	assertProblem(t, configdoc.CheckNode(doc(nodeHead+"address: fd00::1"), cluster), "IP family")

	node, err := configdoc.ParseNode(doc(nodeHead + "name: a\naddress: 192.0.2.1"))
	require.NoError(t, err)
	require.NoError(t, configdoc.CheckNodeChange(node, doc(nodeHead+"labels: {a: b}")))
	for _, text := range []string{"name: b", "address: 192.0.2.2", "role: worker", "executor: kubelet", "criSocket: unix:///a", "balancer: {etcdPort: 1}"} {
		assertProblem(t, configdoc.CheckNodeChange(node, doc(nodeHead+text)), "cannot change")
	}
	assert.ErrorContains(t, configdoc.CheckNodeChange(node, doc(nodeHead+"address: 192.0.2.2")), "skegd move 192.0.2.2")
}

func TestGeneratedFileHoldsTheDefaultsAndItsArgumentsAsText(t *testing.T) {
	text, err := configdoc.Generate(configdoc.Template{Name: "1.10", Endpoint: "https://[fd00::1]:6443"})
	require.NoError(t, err)
	file := split(t, string(text))
	want := parse(t, doc(head))
	want.Name, want.Endpoint = "1.10", "https://[fd00::1]:6443"
	assert.Equal(t, want, parse(t, *file.Cluster))
	require.NoError(t, configdoc.CheckNode(*file.Node, want))
	assert.Contains(t, string(text), "\nname: \"1.10\" # names the cluster")

	_, err = configdoc.Generate(configdoc.Template{Name: "a\nproxy: {}", Endpoint: "https://a"})
	assertProblem(t, err, `name: "a\nproxy: {}" is not a name`)
	for _, endpoint := range []string{"http://a", "https://a/b", "https://u:p@a", "https://a:0", "https://10.0.0.256", "https://fd00::1"} {
		_, err = configdoc.Generate(configdoc.Template{Name: "a", Endpoint: endpoint})
		assertProblem(t, err, "endpoint: ")
	}
}
