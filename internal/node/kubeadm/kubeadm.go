// Package kubeadm reads what kubeadm has left on a machine, and describes it in skeg's two documents. It changes nothing.
package kubeadm

import (
	"encoding/json"
	"fmt"
	"net/netip"
	"path/filepath"

	corev1 "k8s.io/api/core/v1"

	"github.com/skeg-project/skeg/pkg/config"
)

// Where kubeadm keeps its files.
const (
	Dir        = "/etc/kubernetes"
	PKIDir     = Dir + "/pki"
	KubeletDir = "/var/lib/kubelet"
	// KubeletUnit is the systemd service that runs kubeadm's kubelet.
	KubeletUnit = "kubelet.service"
	// EncryptionFile is skeg's own encryption configuration, on a node that has been given back.
	EncryptionFile = PKIDir + "/skeg-encryption.yaml"
)

// Machine is what kubeadm has left on one machine. It is stored in the state directory, so that the node can be given back.
type Machine struct {
	// Name is the Node's name.
	Name string `json:"name"`
	// Manifests has the control plane's static pods. A worker has none.
	Manifests map[config.ComponentName]Manifest `json:"manifests,omitempty"`
	Kubelet   Kubelet                           `json:"kubelet"`
	// Address is the API server's advertised address, and EtcdData the member's data directory. A worker has neither.
	Address  netip.Addr `json:"address,omitzero"`
	EtcdData string     `json:"etcdData,omitempty"`

	// root comes before every path that is read.
	root string
}

// ControlPlane reports whether the machine is a control-plane node.
func (m *Machine) ControlPlane() bool { return len(m.Manifests) > 0 }

// Locate returns where one of the machine's files can be opened.
func (m *Machine) Locate(path string) string { return filepath.Join(m.root, path) }

// Manifest is the file of a static pod.
type Manifest struct {
	Path string     `json:"path"`
	Text []byte     `json:"text"`
	Pod  corev1.Pod `json:"-"`
}

// UnmarshalJSON decodes a stored manifest, and parses its text again.
func (m *Manifest) UnmarshalJSON(data []byte) error {
	type stored Manifest
	if err := json.Unmarshal(data, (*stored)(m)); err != nil {
		return err
	}
	if err := decodeYAML(m.Text, &m.Pod); err != nil {
		return fmt.Errorf("the copy of %s: %w", m.Path, err)
	}
	return nil
}

// Command is how the kubelet was started.
type Command struct {
	Program string   `json:"program"`
	Args    []string `json:"args"`
	Env     []string `json:"env,omitempty"`
}

// Kubelet is kubeadm's kubelet.
type Kubelet struct {
	Command Command `json:"command"`
	// Config is the effective KubeletConfiguration, and ConfigPath its main file.
	// Flags take precedence over it.
	Config     config.JSON `json:"config"`
	ConfigPath string      `json:"configPath"`
	// Kubeconfig is the path of the kubelet's kubeconfig, and CertDir that of the certificates which it renews.
	Kubeconfig    string `json:"kubeconfig"`
	CertDir       string `json:"certDir"`
	StaticPodPath string `json:"staticPodPath"`
	CRISocket     string `json:"criSocket"`
}

// Finding is one thing that an operator should know.
type Finding struct {
	// Where is a file with a line, or an object.
	Where string
	What  string
}

func (f Finding) String() string { return f.Where + ": " + f.What }

// Findings are what adoption would change, and what stands in its way.
type Findings struct{ Differences, Obstacles []Finding }

// Differs records something that skeg would do in another way than kubeadm.
func (f *Findings) Differs(where, format string, args ...any) {
	f.Differences = append(f.Differences, Finding{where, fmt.Sprintf(format, args...)})
}

// Refuse records an obstacle.
func (f *Findings) Refuse(where, format string, args ...any) {
	f.Obstacles = append(f.Obstacles, Finding{where, fmt.Sprintf(format, args...)})
}

// Facts are what only the running cluster can tell. A field that could not be read is zero.
type Facts struct {
	// Name and Endpoint are the cluster's.
	Name, Endpoint string
	// NodeAddresses are the InternalIPs of this machine's Node, and KubeletVersion is its kubelet's.
	NodeAddresses  []netip.Addr
	KubeletVersion config.Version
	// EtcdVersion is what the members report.
	EtcdVersion config.Version
	// Network is from kubeadm-config and kube-proxy. The manifests take precedence.
	Network        config.Network
	Proxy, CoreDNS config.Builtin
	// ControlPlaneTaint is set if every control-plane Node has that taint.
	ControlPlaneTaint bool
	// Tainted is set if this machine's Node has that taint.
	Tainted bool
	// PKI is the directory in which skeg will keep the node's keys. If it is empty, it is that of the default state directory.
	PKI string
}

// Documents describe a machine to skeg. They are YAML, and their references are absolute paths. Both are nil if Read found no
// machine to describe.
type Documents struct {
	// Cluster is nil unless the machine is the first to be adopted.
	Cluster, Node []byte
}
