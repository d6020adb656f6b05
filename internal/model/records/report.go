package records

import (
	"net/netip"
	"time"

	"github.com/skeg-project/skeg/internal/model/component"
	"github.com/skeg-project/skeg/internal/model/versions"
	"github.com/skeg-project/skeg/pkg/config"
	"github.com/skeg-project/skeg/pkg/resources"
)

// Report is a node's status, as its own daemon sees it. It is written only when it changes.
type Report struct {
	Time time.Time `json:"time"`
	Skeg string    `json:"skeg"`
	// Revision is the newest revision that the node has stored and issued certificates for.
	Revision   int64                                    `json:"revision"`
	Fetch      Fetch                                    `json:"fetch"`
	Components map[config.ComponentName]ComponentReport `json:"components"`
	// RenewalError says why the node's certificates cannot be renewed.
	RenewalError string   `json:"unrenewed,omitempty"`
	Node         NodeSpec `json:"node,omitzero"`
	// VIP says why the node cannot hold the floating address.
	VIP VIPReport `json:"vip,omitzero"`
	// Host is zero on a node without a kubelet.
	Host    versions.Host `json:"host,omitzero"`
	Machine MachineReport `json:"machine,omitzero"`
	// Features lists the features that the node's daemon supports. Uses lists the features that its Node document needs. An
	// older daemon sets neither field, and drops both from the reports that it relays for workers.
	Features []Feature `json:"features,omitempty"`
	Uses     []Feature `json:"uses,omitempty"`
	// CertSANs are the names that a control-plane node's overrides add to its components' serving certificates.
	CertSANs []string `json:"certSANs,omitempty"`
	// PinsEtcd is set if the node's overrides name an image of etcd that does not follow etcd.version.
	PinsEtcd bool `json:"pinsEtcd,omitempty"`
}

// Feature names a setting that not every release of skegd knows.
type Feature string

// NodeSpec has the parts of a node's document that other nodes need, such as the labels and taints that its kubelet may not set
// on the Kubernetes Node itself.
type NodeSpec struct {
	CRISocket string            `json:"criSocket,omitempty"`
	Labels    map[string]string `json:"labels,omitempty"`
	Taints    []config.Taint    `json:"taints,omitempty"`
	// Balancer is the address at which host-network pods on the node reach the API servers.
	Balancer netip.AddrPort `json:"balancer,omitzero"`
	// SecondaryAddress is what the node claims. It is checked before any certificate is signed for it.
	SecondaryAddress netip.Addr `json:"secondaryAddress,omitzero"`
}

// Fetch is the result of a node's attempt to download the binaries and images that a revision needs.
type Fetch struct {
	// Needs is a hash of the binaries and images that the node has tried to fetch.
	Needs string `json:"needs,omitempty"`
	// Notice names the images that the node's container runtime cannot pull ahead of time.
	Notice string `json:"notice,omitempty"`
	// Revision is the revision for which the fetch failed. It is set only with Error.
	Revision int64  `json:"revision,omitempty"`
	Error    string `json:"error,omitempty"`
	// FlatDNSImage is set if the registry mirror has CoreDNS only under kubeadm's name: `coredns`, not `coredns/coredns`.
	FlatDNSImage bool `json:"flatDNSImage,omitempty"`
}

// ComponentReport is the state of one component.
type ComponentReport struct {
	Progress
	Healthy  bool   `json:"healthy"`
	Crashing bool   `json:"crashing,omitempty"`
	Reason   string `json:"reason,omitempty"`
	// ReasonCode is the machine-readable form of Reason.
	ReasonCode resources.ReasonCode `json:"reasonCode,omitempty"`
	// Unmirrored is set for a static pod until its mirror pod is Ready and has the static pod's current hash.
	Unmirrored bool `json:"unmirrored,omitempty"`
	// Loopback is set if the component listens only on loopback, so that no other node can probe it.
	Loopback bool `json:"loopback,omitempty"`
	// Unstable is set for a component that is healthy now, but has exited repeatedly.
	Unstable bool `json:"unstable,omitempty"`
	// Log has the last log lines of a component that is crashing or unstable.
	Log []string `json:"log,omitempty"`
}

// Progress is how far a node has come with a component's latest grant.
type Progress struct {
	// Grant is the serial of the last grant that the node has started on.
	Grant int64 `json:"grant"`
	// Shape is what the component is to run now: the granted shape or, after a failure, the last good one.
	Shape component.Shape `json:"shape"`
	// Probation is set until the new instance has either been healthy for long enough or failed.
	Probation bool `json:"probation,omitempty"`
	// Failure is set if the grant failed.
	Failure *resources.Failure `json:"failure,omitempty"`
	// ShutdownDelay is the shutdown delay of the API server instance that would stop next. The balancers read it.
	ShutdownDelay config.Duration `json:"shutdownDelay,omitzero"`
}
