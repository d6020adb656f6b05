package config

import "net/netip"

// Role is what a node does in the cluster.
type Role string

// The roles of a node.
const (
	RoleControlPlane Role = "controlplane"
	RoleWorker       Role = "worker"
)

// Executor is how a node runs its static pods.
type Executor string

// The executors.
const (
	ExecutorProcess Executor = "process"
	ExecutorKubelet Executor = "kubelet"
)

// Node is one machine's own configuration. It is stored on that machine, so it can change while etcd is down.
type Node struct {
	APIVersion string `json:"apiVersion"`
	Kind       Kind   `json:"kind"`
	// Name is the host name by default. It cannot change.
	Name string `json:"name"`
	// Address is where peers and clients reach the node: by default, the source address of the default route.
	Address netip.Addr `json:"address"`
	Role    Role       `json:"role"`
	// Executor runs the control plane's components. A worker has none, and runs a kubelet whatever this says.
	Executor Executor `json:"executor"`
	// CRISocket is where the kubelet finds the container runtime, as a unix:// URL.
	CRISocket string            `json:"criSocket"`
	Labels    map[string]string `json:"labels,omitempty"`
	Taints    []Taint           `json:"taints,omitempty"`
	Balancer  Balancer          `json:"balancer"`
	Overrides Overrides         `json:"overrides,omitzero"`
}

// RunsKubelet reports whether the node is a Node of Kubernetes too.
func (n *Node) RunsKubelet() bool { return n.Role == RoleWorker || n.Executor == ExecutorKubelet }

// Taint is a taint of the Kubernetes Node.
type Taint struct {
	Key    string `json:"key"`
	Value  string `json:"value,omitempty"`
	Effect string `json:"effect"`
}

// Balancer is where the node's own clients reach the API servers and etcd.
type Balancer struct {
	// Address is a loopback address, the same on every node: it goes into the serving certificates.
	Address       netip.Addr `json:"address"`
	APIServerPort uint16     `json:"apiServerPort"`
	EtcdPort      uint16     `json:"etcdPort"`
}

// Overrides are settings for this node alone. They win over the Cluster's.
type Overrides struct {
	APIServer         Component `json:"apiServer,omitzero"`
	ControllerManager Component `json:"controllerManager,omitzero"`
	Scheduler         Component `json:"scheduler,omitzero"`
	Etcd              Component `json:"etcd,omitzero"`
	// Kubelet takes extraArgs, extraFiles and env.
	Kubelet Component `json:"kubelet,omitzero"`
}
