// Package config holds the types of skeg's two configuration documents, Cluster and Node.
//
// It is data only. The values that the API serves are validated and have their defaults filled in.
package config

// APIVersion is the apiVersion of both documents.
const APIVersion = "skeg.dev/v1"

// Kind names a document.
type Kind string

// The kinds of document.
const (
	KindCluster Kind = "Cluster"
	KindNode    Kind = "Node"
)

// Cluster is the configuration that all nodes share.
type Cluster struct {
	APIVersion string `json:"apiVersion"`
	Kind       Kind   `json:"kind"`
	// Name identifies the cluster in kubeconfigs. It cannot change.
	Name string `json:"name"`
	// Endpoint is the https URL at which clients reach the API servers.
	Endpoint          string       `json:"endpoint"`
	Network           Network      `json:"network"`
	Kubernetes        Kubernetes   `json:"kubernetes"`
	APIServer         APIServer    `json:"apiServer"`
	ControllerManager Component    `json:"controllerManager"`
	Scheduler         Component    `json:"scheduler"`
	Etcd              Etcd         `json:"etcd"`
	Kubelet           Kubelet      `json:"kubelet"`
	Proxy             Builtin      `json:"proxy"`
	CoreDNS           Builtin      `json:"coreDNS"`
	Addons            []Addon      `json:"addons,omitempty"`
	Rollout           Rollout      `json:"rollout"`
	Certificates      Certificates `json:"certificates"`
}

// Certificates adjusts the certificates that skeg issues for its nodes and components.
type Certificates struct {
	// Lifetime is how long each is valid. It is renewed when two thirds of that have passed.
	Lifetime Duration `json:"lifetime"`
}

// Network is the cluster's address plan: one subnet of each kind, or one for each IP family.
type Network struct {
	PodSubnets     []Subnet `json:"podSubnets"`
	ServiceSubnets []Subnet `json:"serviceSubnets"`
	DNSDomain      string   `json:"dnsDomain"`
}

// Kubernetes selects the release to run.
type Kubernetes struct {
	Version         Version `json:"version"`
	ImageRepository string  `json:"imageRepository"`
}

// Component adjusts one control-plane component.
type Component struct {
	// Image replaces the default image. The tag follows the version unless one is given.
	Image string `json:"image,omitempty"`
	// ExtraArgs are flags, by name without dashes. They win over skeg's defaults.
	ExtraArgs map[string]Arg `json:"extraArgs,omitempty"`
	// ExtraFiles are written to the component's working directory.
	ExtraFiles map[string]string `json:"extraFiles,omitempty"`
	// CertSANs are more names and addresses for the component's serving certificate.
	CertSANs  []string          `json:"certSANs,omitempty"`
	Env       map[string]string `json:"env,omitempty"`
	Resources Resources         `json:"resources,omitzero"`
	// ExtraVolumes are directories of the node that the component needs under the kubelet executor.
	ExtraVolumes []Volume `json:"extraVolumes,omitempty"`
}

// Volume is a directory of the node. A pod sees it at the same path, so that a flag means the same to both executors.
type Volume struct {
	// Path is absolute. The directory is created if it is missing.
	Path     string `json:"path"`
	Writable bool   `json:"writable,omitempty"`
}

// Resources are a pod's requests and limits, as Kubernetes quantities by resource name.
type Resources struct {
	Requests map[string]string `json:"requests,omitempty"`
	Limits   map[string]string `json:"limits,omitempty"`
}

// APIServer adjusts kube-apiserver.
type APIServer struct {
	Component
	// ShutdownDelay is how long a stopping server keeps serving while /readyz fails.
	// It must outlast the health checks of any balancer in front of it.
	ShutdownDelay Duration `json:"shutdownDelay"`
}

// Etcd adjusts etcd.
type Etcd struct {
	Component
	Snapshots Snapshots `json:"snapshots"`
}

// Snapshots schedules the snapshots that each control-plane node keeps on its own disk.
type Snapshots struct {
	// Every is the interval. Zero turns scheduled snapshots off.
	Every Duration `json:"every"`
	Keep  int      `json:"keep"`
}

// Kubelet adjusts the kubelets.
type Kubelet struct {
	// Version holds kubelets back. Unset, they follow the control plane.
	Version Version `json:"version,omitzero"`
	// Config is merged over skeg's KubeletConfiguration.
	Config JSON `json:"config,omitempty"`
	// ExtraArgs, ExtraFiles and Env are as for a Component.
	ExtraArgs  map[string]Arg    `json:"extraArgs,omitempty"`
	ExtraFiles map[string]string `json:"extraFiles,omitempty"`
	Env        map[string]string `json:"env,omitempty"`
	// ControlPlaneTaint keeps ordinary pods off the control-plane nodes. It is true by default.
	ControlPlaneTaint bool `json:"controlPlaneTaint"`
}

// FailurePolicy says what a rollout does when a step fails.
type FailurePolicy string

// The failure policies.
const (
	OnFailureRollback FailurePolicy = "rollback"
	OnFailurePause    FailurePolicy = "pause"
)

// Rollout paces changes.
type Rollout struct {
	// StepTimeout is how long a restarted component may take to become healthy.
	StepTimeout Duration `json:"stepTimeout"`
	// MinReady is how long it must then stay healthy.
	MinReady  Duration      `json:"minReady"`
	OnFailure FailurePolicy `json:"onFailure"`
	// Emulate keeps the old minor's behaviour during the first half of an upgrade, so that it can be undone.
	Emulate bool `json:"emulate"`
	// PrePull fetches a version on every node before any is touched.
	PrePull               bool  `json:"prePull"`
	MaxUnavailableWorkers int   `json:"maxUnavailableWorkers"`
	Drain                 Drain `json:"drain"`
}

// Drain says how a node is emptied before its kubelet is replaced.
type Drain struct {
	Enabled bool     `json:"enabled"`
	Timeout Duration `json:"timeout"`
	// GracePeriod, unless it is zero, replaces each pod's own.
	GracePeriod Duration `json:"gracePeriod"`
}
