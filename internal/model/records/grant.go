package records

import (
	"time"

	"github.com/skeg-project/skeg/internal/model/staticpod"
	"github.com/skeg-project/skeg/internal/model/versions"
	"github.com/skeg-project/skeg/pkg/config"
	"github.com/skeg-project/skeg/pkg/resources"
)

// Grant allows one node to restart one component.
type Grant struct {
	// Serial increases with each grant for the same slot, so a node can tell a new grant from the previous one.
	Serial   int64              `json:"serial"`
	Revision int64              `json:"revision"`
	Settings staticpod.Settings `json:"settings"`
	// Timeout is how long the new instance has to pass its probation. MinReady is how long it must stay ready.
	Timeout  config.Duration `json:"timeout"`
	MinReady config.Duration `json:"minReady"`
	// Prover is empty if the new instance only has to become ready.
	Prover Prover `json:"prover,omitempty"`
	// OneWay means that the old settings no longer work once the new instance has been healthy.
	OneWay bool `json:"oneWay,omitempty"`
	// Reboot takes the place of Settings in a grant for component.Machine. Without it, such a grant withdraws the last order.
	Reboot RebootOrder `json:"reboot,omitzero"`
}

// Prover says which instance has to show that a grant's settings work.
type Prover string

const (
	// ProverSelf is the new instance.
	ProverSelf Prover = "Self"
	// ProverPeer is an instance on another node that already has the new settings. The peer takes the Lease when this node's old
	// instance stops. This node's new instance is not started until the peer has shown that it works.
	ProverPeer Prover = "Peer"
)

// Stage is how far a NodeUpdate has come.
type Stage string

// The stages of a node update, in order. An update that fails or is abandoned goes straight to StageReleasing, which uncordons the Node.
const (
	StageDraining  Stage = "Emptying"
	StageReplacing Stage = "Replacing"
	StageVerifying Stage = "Verifying"
	StageReleasing Stage = "Releasing"
)

// The stages that only a reboot has. StageChecking comes before StageDraining, and the others take the place of StageReplacing.
const (
	StageChecking  Stage = "Checking"
	StageDrained   Stage = "Drained"
	StageRebooting Stage = "Rebooting"
	StageStarting  Stage = "Starting"
	StageProving   Stage = "Proving"
)

// NodeUpdate tracks the restart of a node's kubelet or a reboot, from cordon to uncordon, or the restart of a worker's balancer.
type NodeUpdate struct {
	// Kind is empty for a step of the kind resources.StepNodeUpdate.
	Kind      resources.StepKind   `json:"kind,omitempty"`
	Revision  int64                `json:"revision"`
	Component config.ComponentName `json:"component"`
	Stage     Stage                `json:"stage"`
	// WasReady means that the Node was Ready before the update, and so has to be Ready afterwards.
	WasReady bool `json:"wasReady,omitempty"`
	Replaced bool `json:"replaced,omitempty"`
	// Change and Began are as in NodeStep. A leader of an earlier release leaves them out.
	Change string    `json:"change,omitempty"`
	Began  time.Time `json:"began,omitzero"`
	// Reboot is set for the kind resources.StepReboot.
	Reboot RebootProgress `json:"reboot,omitzero"`
}

// RebootProgress is the part of a NodeUpdate that only a reboot has.
type RebootProgress struct {
	// Request and BootID are as in RebootOrder.
	Request int64  `json:"request"`
	BootID  string `json:"bootID,omitempty"`
	// Deadline is when the current stage fails, if it waits for the node.
	Deadline time.Time `json:"deadline,omitzero"`
	// Spared means that the machine did not need the reboot.
	Spared bool `json:"spared,omitempty"`
}

// NodeStep is what remains of a NodeUpdate that is done or has failed. Each node has a list of its own, so that a rollout's
// record does not grow with the number of nodes.
type NodeStep struct {
	resources.Step
	Revision int64     `json:"revision"`
	Began    time.Time `json:"began,omitzero"`
	Ended    time.Time `json:"ended"`
	WasReady bool      `json:"wasReady,omitempty"`
	// Spared means that the step was done without disturbing the node.
	Spared bool `json:"spared,omitempty"`
}

// Slot names one component on one node.
type Slot struct {
	Node      string
	Component config.ComponentName
}

// Decision is a set of writes that are made only if the ClusterState that they were decided from is still current, apart from
// workers' reports. They are one transaction, except that a worker's writes may be left out together. A field with its zero value writes nothing.
type Decision struct {
	Rollouts []resources.RolloutSpec
	// DeleteRollouts names old rollouts to delete.
	DeleteRollouts []int64
	Grants         map[Slot]Grant
	// NodeUpdates is keyed by node name. A nil value deletes an update that has ended.
	NodeUpdates map[string]*NodeUpdate
	// NodeSteps replaces the list of each node that it names. An empty list is deleted.
	NodeSteps  map[string][]NodeStep
	MinorFloor versions.Minor
	EtcdFloor  versions.EtcdMinor
	Baseline   *Baseline
	Rewrites   *Rewrites
	// Revision becomes the head: the newest revision.
	Revision *Revision
	// EndTokens deletes every join token. It goes with a Revision.
	EndTokens bool
}

// Empty reports whether there is nothing to write.
func (d Decision) Empty() bool {
	return len(d.Rollouts) == 0 && len(d.DeleteRollouts) == 0 && len(d.Grants)+len(d.NodeUpdates)+len(d.NodeSteps) == 0 &&
		d.MinorFloor == 0 && d.EtcdFloor == 0 && d.Baseline == nil && d.Rewrites == nil && d.Revision == nil
}
