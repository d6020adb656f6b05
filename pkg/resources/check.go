package resources

import (
	"time"

	"github.com/skeg-project/skeg/pkg/config"
)

// Why a check does not hold. A Rollout that waits for a check has that check's code.
const (
	// ReasonCheckFalse means that the check is not true for one of its objects.
	ReasonCheckFalse     ReasonCode = "CheckFalse"
	ReasonCheckEmpty     ReasonCode = "CheckMatchesNothing"
	ReasonCheckNotServed ReasonCode = "CheckKindNotServed"
	// ReasonCheckUnknown means that the objects could not be listed, or not within the limits.
	ReasonCheckUnknown ReasonCode = "CheckUnknown"
)

// ReasonChecking means that a Rollout waits for the leader to evaluate the checks.
const ReasonChecking ReasonCode = "Checking"

// CheckProgress is where a rollout stands with `rollout.checks`.
type CheckProgress struct {
	// Round increases when a step begins or ends. A result counts only in the round in which it was asked for.
	Round int `json:"round,omitempty"`
	// Owed names the checks that held before a step, and have yet to hold after it. Node and Component name the last such step.
	Owed      []string             `json:"owed,omitempty"`
	Node      string               `json:"node,omitempty"`
	Component config.ComponentName `json:"component,omitempty"`
	// Unmet has the checks that do not hold, while the rollout depends on them.
	Unmet []UnmetCheck `json:"unmet,omitempty"`
}

// UnmetCheck is a check that does not hold.
type UnmetCheck struct {
	Name string `json:"name"`
	// Reason names objects, and never quotes a value from one.
	Reason     string     `json:"reason"`
	ReasonCode ReasonCode `json:"reasonCode"`
	// Since is when the leader first found, in this round, that the check does not hold.
	Since time.Time `json:"since,omitzero"`
}

func (c UnmetCheck) String() string { return "check " + c.Name + " does not hold: " + c.Reason }
