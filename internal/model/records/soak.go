package records

import (
	"cmp"
	"time"

	"github.com/skeg-project/skeg/pkg/config"
)

// Soaks reports whether the revision keeps the control plane's new minor emulated.
func (r *Revision) Soaks() bool { return !r.SoakFrom.IsZero() }

// SettledVersion returns the version that the cluster has for good once the revision has been rolled out. In a soak that is still the
// old version.
func (r *Revision) SettledVersion() config.Version {
	return cmp.Or(r.SoakFrom, r.Config.Kubernetes.Version)
}

// SettledConfig returns the configuration at the SettledVersion, which is what the kubelets and skeg's own add-ons follow.
func (r *Revision) SettledConfig() *config.Cluster {
	settled := r.Config
	settled.Kubernetes.Version = r.SettledVersion()
	return &settled
}

// Soak is the progress of a new minor's soak.
type Soak struct {
	// Version is the release that soaks. Began is when the whole control plane had moved to it.
	Version config.Version `json:"version"`
	Began   time.Time      `json:"began"`
	// Snapshot was taken before the upgrade, as "node:path".
	Snapshot string `json:"snapshot,omitempty"`
	// Waived is when an operator asked for the soak to end.
	Waived time.Time `json:"waived,omitzero"`
	// Over is set once a revision has been written that finishes the upgrade or takes it back.
	Over bool `json:"over,omitempty"`
	// Proven is set once the proofs have run. Flaws are those of their checks that have failed in every run, and so are excused.
	Proven bool   `json:"proven,omitempty"`
	Flaws  []Flaw `json:"flaws,omitempty"`
	// Ailing is a component that is not healthy, or keeps exiting.
	Ailing Ailment `json:"ailing,omitzero"`
}

// Running reports whether the soak has begun and is not over.
func (s Soak) Running() bool { return !s.Version.IsZero() && !s.Over }

// Flaw is the way in which one check of a component's proof fails.
type Flaw struct {
	Component config.ComponentName `json:"component"`
	Check     string               `json:"check"`
	Refused   bool                 `json:"refused,omitempty"`
}

// Ailment says since when a component has not been well.
type Ailment struct {
	Node      string               `json:"node"`
	Component config.ComponentName `json:"component"`
	Since     time.Time            `json:"since"`
}
