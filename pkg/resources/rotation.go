package resources

// Rotation is how far a rotation of keys has come.
type Rotation struct {
	// Scope is as in `skegctl rotate`. Phase is Trust, Sign, Retire or Done.
	Scope string `json:"scope"`
	Phase string `json:"phase"`
	// Aborted means that the rotation leads back to the keys that it began with.
	Aborted bool `json:"aborted,omitempty"`
	// Finished means that the work which follows the phase's restarts is done.
	Finished bool `json:"finished,omitempty"`
	// Dependents is listed before the old keys are retired. It has at most 200 entries, with those that block first.
	Dependents []KeyDependent `json:"dependents,omitempty"`
}

// KeyDependent is something that an operator should know of before a rotation retires the old keys.
type KeyDependent struct {
	// Kind is such as Node or Pod. Name is empty if the entry is about many objects of that kind.
	Kind   string `json:"kind"`
	Name   string `json:"name,omitempty"`
	Reason string `json:"reason"`
	// Blocks means that it would break, so the rotation waits by itself.
	Blocks bool `json:"blocks,omitempty"`
}

// What a Rollout waits for during a rotation.
const (
	// ReasonKeysPending means that a node has not confirmed that it has the files of the phase.
	ReasonKeysPending ReasonCode = "KeysPending"
	// ReasonKeyWork means that the leader is doing the work that follows the phase's restarts, and ReasonKeyWorkFailed that it will try
	// that work again.
	ReasonKeyWork       ReasonCode = "KeyWork"
	ReasonKeyWorkFailed ReasonCode = "KeyWorkFailed"
	// ReasonKeysInUse means that something would break if the old keys were retired now.
	ReasonKeysInUse ReasonCode = "KeysInUse"
	// ReasonKeysHeld means that the rotation has reached the stop that --hold asked for.
	ReasonKeysHeld ReasonCode = "KeysHeld"
)
