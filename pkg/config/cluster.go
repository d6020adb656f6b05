// Package config holds the types of skeg's two configuration documents, Cluster and Node.
//
// The package only declares types. The values that the API serves are validated and have their defaults filled in.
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
	// Name identifies the cluster in kubeconfigs: up to 63 letters, digits, `.`, `_` and `-`. It is required, and cannot
	// change.
	Name string `json:"name"`
	// Endpoint is where clients reach the API servers: `https://HOST[:PORT]`. It is required. Changing it reissues the
	// certificates that contain its host.
	Endpoint   string     `json:"endpoint"`
	VIP        VIP        `json:"vip,omitzero"`
	Network    Network    `json:"network"`
	Kubernetes Kubernetes `json:"kubernetes"`
	APIServer  APIServer  `json:"apiServer"`
	// ControllerManager adjusts kube-controller-manager.
	ControllerManager Component `json:"controllerManager"`
	// Scheduler adjusts kube-scheduler.
	Scheduler Component `json:"scheduler"`
	Etcd      Etcd      `json:"etcd"`
	Kubelet   Kubelet   `json:"kubelet"`
	// Pools group the workers. A rollout moves them pool by pool, in this order. Workers of no pool go last.
	Pools []Pool `json:"pools,omitempty"`
	// Proxy adjusts the kube-proxy add-on.
	Proxy Builtin `json:"proxy"`
	// CoreDNS adjusts the CoreDNS add-on.
	CoreDNS Builtin `json:"coreDNS"`
	// Addons are sets of objects that skeg keeps applied. Each has one source: `files`, `inline`, `url`, `helm` or
	// `kustomize`. An add-on needs no source if it has a `digest` or is disabled.
	Addons       []Addon      `json:"addons,omitempty"`
	Rollout      Rollout      `json:"rollout"`
	Certificates Certificates `json:"certificates"`
	Metrics      Metrics      `json:"metrics,omitzero"`

	ServiceAccounts ServiceAccounts `json:"serviceAccounts,omitzero"`
}

// Metrics adjusts skegd's own Prometheus metrics.
type Metrics struct {
	// Port is where every node serves `/metrics`, on the node's address, over plain HTTP and without authentication. If it is
	// unset or zero, metrics are off.
	Port uint16 `json:"port,omitempty"`
}

// Certificates adjusts the certificates that skeg issues for its nodes and components.
type Certificates struct {
	// Lifetime is how long each certificate is valid, from `1m` to `43800h` (five years). A certificate is renewed when two
	// thirds of that time have passed.
	Lifetime Duration `json:"lifetime"`
}

// Network is the cluster's address plan: one subnet of each kind, or one for each IP family.
// Subnets may not overlap or contain a node's address.
type Network struct {
	// PodSubnets hold the pods' addresses. Each node gets a /24 or a /64 from them, unless the controller manager's
	// `node-cidr-mask-size` flags say otherwise. An IPv6 subnet is from /48 to /64.
	PodSubnets []Subnet `json:"podSubnets"`
	// ServiceSubnets hold the Services' addresses. An IPv4 subnet is from /12 to /28, and an IPv6 subnet from /108 to /124.
	// Each needs a pod subnet of the same IP family. They cannot change.
	ServiceSubnets []Subnet `json:"serviceSubnets"`
	// DNSDomain is the domain of the Services' names. It cannot change.
	DNSDomain string `json:"dnsDomain"`
}

// Kubernetes selects the release to run.
type Kubernetes struct {
	// Version is one release, with its patch number; the `v` is optional.
	Version Version `json:"version"`
	// ImageRepository is the registry, and an optional path, that the default images come from.
	ImageRepository string `json:"imageRepository"`
	// AllowUntested accepts a minor version that is newer than any that this skeg knows. skeg runs it with the settings for
	// the newest minor that it knows.
	AllowUntested bool `json:"allowUntested,omitempty"`
}

// Component adjusts one control-plane component.
type Component struct {
	// Image replaces the default image. The tag follows the version unless one is given.
	Image string `json:"image,omitempty"`
	// ExtraArgs are flags, as `name: value`. They take precedence over [skeg's defaults](flags.md). A list repeats the flag,
	// and `null` drops a default. In a name, leading dashes are ignored and `_` equals `-`. A value is never split at spaces.
	ExtraArgs map[string]Arg `json:"extraArgs,omitempty"`
	// ExtraFiles are written to the component's working directory, as `name: text`. A name may not contain a directory.
	// The text may be `{fromFile: PATH}` or `{fromEnv: NAME}`.
	ExtraFiles map[string]string `json:"extraFiles,omitempty"`
	// CertSANs are more names and addresses for the component's serving certificate.
	CertSANs []string `json:"certSANs,omitempty"`
	// Env is the component's environment, as `NAME: value`. A value may be `{fromFile: PATH}` or `{fromEnv: NAME}`.
	Env       map[string]string `json:"env,omitempty"`
	Resources Resources         `json:"resources,omitzero"`
	// ExtraVolumes are directories of the node to mount into the component's static pod. The `process` executor ignores them.
	ExtraVolumes []Volume `json:"extraVolumes,omitempty"`
}

// Volume is a directory of the node. A pod sees it at the same path, so a path in a flag works with both executors.
type Volume struct {
	// Path is the directory's absolute path, without `.`, `..` or extra slashes. It may not be `/`, and may be listed only
	// once. The directory is created if it is missing.
	Path string `json:"path"`
	// Writable lets the component write there.
	Writable bool `json:"writable,omitempty"`
}

// Resources are a pod's requests and limits, as Kubernetes quantities by resource name.
type Resources struct {
	// Requests are the resources that the node reserves for the pod.
	Requests map[string]string `json:"requests,omitempty"`
	// Limits are the most that the pod may use.
	Limits map[string]string `json:"limits,omitempty"`
}

// APIServer adjusts kube-apiserver.
type APIServer struct {
	Component
	// ShutdownDelay is how long a stopping server keeps serving while /readyz fails.
	// It must be longer than a load balancer in front of the server takes to notice the failing check.
	ShutdownDelay Duration `json:"shutdownDelay"`
}

// Etcd adjusts etcd.
type Etcd struct {
	Component
	// Version is the release of etcd. A change of its minor is a [guarded upgrade](etcd.md#versions). If it is unset, the cluster stays
	// on the minor that it runs, and the patch release follows skeg.
	Version   Version   `json:"version,omitzero"`
	Snapshots Snapshots `json:"snapshots"`
}

// Snapshots schedules the snapshots that each control-plane node keeps on its own disk.
type Snapshots struct {
	// Every is the interval between snapshots. Zero turns scheduled snapshots off.
	Every Duration `json:"every"`
	// Keep is how many snapshots each node keeps, at least 1.
	Keep int `json:"keep"`
	// EncryptTo lists up to 32 age recipients (`age1…`). Uploads, and the snapshots that the `backup` role fetches, are encrypted
	// to all of them. skeg holds no key that decrypts.
	EncryptTo *List[string] `json:"encryptTo,omitempty"`
	Upload    Upload        `json:"upload,omitzero"`
}

// Kubelet adjusts the kubelets.
type Kubelet struct {
	// Version keeps the kubelets at an older release, at most three minors behind the control plane. If it is unset, the
	// kubelets follow the control plane.
	Version Version `json:"version,omitzero"`
	// Config is merged over skeg's KubeletConfiguration.
	Config JSON `json:"config,omitempty"`
	// ExtraArgs are the kubelet's flags. They work like a component's `extraArgs`.
	ExtraArgs map[string]Arg `json:"extraArgs,omitempty"`
	// ExtraFiles are written to the kubelet's working directory, as `name: text`. skeg uses the name `config.yaml` itself.
	// The text may be `{fromFile: PATH}` or `{fromEnv: NAME}`.
	ExtraFiles map[string]string `json:"extraFiles,omitempty"`
	// Env is the kubelet's environment. A value may be `{fromFile: PATH}` or `{fromEnv: NAME}`.
	Env map[string]string `json:"env,omitempty"`
	// ControlPlaneTaint keeps ordinary pods off the control-plane nodes.
	ControlPlaneTaint bool `json:"controlPlaneTaint"`
}

// FailurePolicy says what a rollout does when a step fails.
type FailurePolicy string

// The failure policies.
const (
	OnFailureRollback FailurePolicy = "rollback"
	OnFailurePause    FailurePolicy = "pause"
)

// Rollout controls how changes are rolled out.
type Rollout struct {
	// StepTimeout is how long a restarted component may take to become healthy.
	StepTimeout Duration `json:"stepTimeout"`
	// RebootTimeout is how long a machine may take to come back from a reboot, and then again to be healthy. If it is unset, it is
	// 15 minutes.
	RebootTimeout Duration `json:"rebootTimeout,omitzero"`
	// MinReady is how long a restarted component must stay healthy. It must be less than `stepTimeout`.
	MinReady  Duration      `json:"minReady"`
	OnFailure FailurePolicy `json:"onFailure"`
	// SkipProofs lets a step pass once its component is ready, without a [proof that it works](rollouts.md#proof).
	SkipProofs bool `json:"skipProofs,omitempty"`
	// Emulate keeps the old minor's behaviour during the first half of an upgrade, so that the upgrade can be rolled back.
	Emulate bool `json:"emulate"`
	// Soak is how long a new minor [stays emulated](upgrades.md#the-soak-of-an-upgrade), so that the upgrade can still be undone. It needs `emulate`.
	// It is also how long [etcd's last member waits](etcd.md#upgrades) before it moves to a new minor.
	Soak Duration `json:"soak,omitzero"`
	// PrePull fetches a new version on every node before any component is restarted.
	PrePull bool `json:"prePull"`
	// MaxUnavailableWorkers is how many workers' kubelets are replaced at a time, at least 1. A pool can set its own.
	MaxUnavailableWorkers int `json:"maxUnavailableWorkers"`
	// MixZones lets workers of several zones be disrupted at once. A Node's zone is its label `topology.kubernetes.io/zone`.
	MixZones bool  `json:"mixZones,omitempty"`
	Drain    Drain `json:"drain"`
	// Windows are the periods in which disruptive steps may begin. Without any, steps begin at once. A rollback never waits.
	Windows *List[Window] `json:"windows,omitempty"`
	// Checks are [conditions over Kubernetes objects](checks.md) that must hold before each disruptive step, and again after it.
	Checks *List[Check] `json:"checks,omitempty"`
}

// Drain says how a node is drained before its kubelet is replaced.
type Drain struct {
	// Enabled evicts the node's pods first.
	Enabled bool `json:"enabled"`
	// Timeout is how long a drain may take before it fails.
	Timeout Duration `json:"timeout"`
	// GracePeriod replaces each pod's own termination grace period, unless it is zero. It must be whole seconds, and less
	// than `timeout`.
	GracePeriod Duration `json:"gracePeriod"`
}
