package resources

import (
	"time"

	"github.com/cosi-project/runtime/pkg/resource/meta"

	"github.com/skeg-project/skeg/pkg/config"
)

// Rollout is the cluster's progress towards one revision. Its ID is that revision's number.
// A revision that was replaced before the leader saw it has no Rollout.
type Rollout = Resource[RolloutSpec]

// Phase is the state of a rollout.
type Phase string

// The phases of a rollout.
const (
	// PhasePreparing fetches binaries and takes a snapshot. No component has been restarted yet.
	PhasePreparing Phase = "Preparing"
	PhaseRolling   Phase = "Rolling"
	// PhaseWaiting cannot safely take its next step. The rollout continues by itself when it can.
	PhaseWaiting Phase = "Waiting"
	// PhasePaused waits for a person.
	PhasePaused   Phase = "Paused"
	PhaseComplete Phase = "Complete"
	// PhaseSuperseded was replaced by the rollout of a later revision.
	PhaseSuperseded Phase = "Superseded"
	// PhaseRolledBack failed or was aborted. The next revision holds the old configuration.
	PhaseRolledBack Phase = "RolledBack"
	// PhaseFailed failed and cannot be rolled back. Its reason says what a person must do.
	PhaseFailed Phase = "Failed"
)

// RolloutSpec is the spec of a Rollout.
type RolloutSpec struct {
	Revision int64  `json:"revision"`
	Phase    Phase  `json:"phase"`
	Reason   string `json:"reason,omitempty"`
	// Continues means that this rollout is one minor version of a longer upgrade, or one phase of a rotation, and that the next revision continues it.
	Continues bool `json:"continues,omitempty"`
	// Behind names the nodes that are down and have yet to catch up. It is set only when nothing else is left to do.
	Behind []string `json:"behind,omitempty"`
	// Broken names the components that were already crashing when the rollout began, as "node/component". The rollout is not
	// blamed for their crashes.
	Broken []string `json:"broken,omitempty"`
	// Snapshot is the snapshot that was taken before a minor upgrade, as "node:path".
	Snapshot string    `json:"snapshot,omitempty"`
	Started  time.Time `json:"started"`
	// Advanced is when the phase or a step last changed.
	Advanced time.Time `json:"advanced"`
	// Steps has the restarts of the control plane, and then the steps of single nodes. The pending steps of single nodes are
	// listed only for the newest revision.
	Steps []Step `json:"steps,omitempty"`
	// Pools counts the steps of single nodes, by pool.
	Pools   []PoolProgress `json:"pools,omitempty"`
	Failure *Failure       `json:"failure,omitempty"`
	// ReasonCode is the code for Reason. ReasonNode and ReasonComponent name the node and component that Reason is about, if any.
	ReasonCode      ReasonCode           `json:"reasonCode,omitempty"`
	ReasonNode      string               `json:"reasonNode,omitempty"`
	ReasonComponent config.ComponentName `json:"reasonComponent,omitempty"`
	// Hold is set while the rollout waits because the configuration asks it to.
	Hold *Hold `json:"hold,omitempty"`
	// Waived has the holds that an operator has ended with `skegctl rollout proceed`. Their Until is unset.
	Waived []Hold `json:"waived,omitempty"`
	// Checks is set only if the revision has checks.
	Checks CheckProgress `json:"checks,omitzero"`
	// Soak is set while an upgrade soaks, also in the rollouts of changes that are made meanwhile.
	Soak *Soak `json:"soak,omitempty"`
	// Rotation is set if the rollout is a phase of a rotation of keys.
	Rotation *Rotation `json:"rotation,omitempty"`
}

// Soak is the time for which a new minor stays emulated, so that the upgrade can be undone.
type Soak struct {
	// Version is what the control plane runs. From is the version that an abort returns to.
	Version config.Version `json:"version"`
	From    config.Version `json:"from"`
	Began   time.Time      `json:"began"`
	// Until is the earliest end.
	Until time.Time `json:"until"`
	// RolledOut is the last revision that is in force, apart from the rest of the upgrade.
	RolledOut int64 `json:"rolledOut"`
}

// Hold is a wait for a pool, a check, the soak of an upgrade or a maintenance window.
type Hold struct {
	// Pool is set in a wait for a pool.
	Pool string `json:"pool,omitempty"`
	// Etcd is set for the soak before etcd's last member moves to a new minor.
	Etcd bool `json:"etcd,omitempty"`
	// Until is when the hold ends by itself, if that is known.
	Until time.Time `json:"until,omitzero"`
	// Check is set in a wait for a check.
	Check string `json:"check,omitempty"`
	// Keys marks the hold before a rotation retires the old keys.
	Keys bool `json:"keys,omitempty"`
}

// PoolProgress counts the steps that a rollout has for the nodes of one pool.
type PoolProgress struct {
	// Name is empty for the nodes that are in no pool.
	Name string `json:"name,omitempty"`
	// Steps is the number of steps, of which Done are done.
	Steps int `json:"steps"`
	Done  int `json:"done"`
}

// StepState is the state of a step.
type StepState string

// The states of a step.
const (
	StepPending StepState = "Pending"
	StepRunning StepState = "Running"
	StepDone    StepState = "Done"
	StepFailed  StepState = "Failed"
)

// StepKind says what a step does. A later release may add kinds.
type StepKind string

// The kinds of step.
const (
	// StepRestart restarts one control-plane component. It is empty, because it was the only kind that earlier releases named.
	StepRestart StepKind = ""
	// StepNodeUpdate replaces a node's kubelet, between a drain and an uncordon, or a worker's balancer.
	StepNodeUpdate StepKind = "NodeUpdate"
	// StepReboot reboots a node's machine.
	StepReboot StepKind = "Reboot"
	// StepRewrite stores Kubernetes' objects again in their current version. It has no node and no component.
	StepRewrite StepKind = "Rewrite"
	// StepHold waits, for a soak or a maintenance window. It has no node and no component, and only a plan lists it.
	StepHold StepKind = "Hold"
)

// Step is one unit of a rollout's work.
type Step struct {
	Kind      StepKind             `json:"kind,omitempty"`
	Node      string               `json:"node"`
	Component config.ComponentName `json:"component"`
	// Change describes the step for people: "new settings", or "1.33.4 to 1.34.3 emulating 1.33".
	Change string    `json:"change"`
	State  StepState `json:"state"`
}

// Failure is a component that did not become healthy.
type Failure struct {
	Node      string               `json:"node,omitempty"`
	Component config.ComponentName `json:"component,omitempty"`
	Reason    string               `json:"reason"`
	// Log holds the last lines of the component's log.
	Log []string `json:"log,omitempty"`
	// Check is set if the failure is that one of `rollout.checks` has not held again after the component's step.
	Check string `json:"check,omitempty"`
}

// ResourceDefinition implements Spec.
func (RolloutSpec) ResourceDefinition() meta.ResourceDefinitionSpec {
	return define("Rollouts", NamespaceCluster, "Phase", "Reason")
}
