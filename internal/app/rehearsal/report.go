package rehearsal

import (
	"fmt"
	"time"

	"github.com/skeg-project/skeg/internal/model/sealed"
	"github.com/skeg-project/skeg/pkg/config"
	"github.com/skeg-project/skeg/pkg/resources"
)

// Report is the result of a rehearsal. Scripts read its JSON form.
type Report struct {
	Passed  bool   `json:"passed"`
	Cluster string `json:"cluster"`
	// Taken is the time of the snapshot, and Version the Kubernetes version at which the copy started.
	Taken   time.Time      `json:"taken"`
	Version config.Version `json:"version"`
	// Changed is false if there was no change to make, or the copy did not get that far.
	Changed  bool      `json:"changed"`
	Steps    []Step    `json:"steps,omitempty"`
	Failures []Failure `json:"failures,omitempty"`
	// Before and After are nil if the rehearsal did not get that far.
	Before       *Census          `json:"before,omitempty"`
	After        *Census          `json:"after,omitempty"`
	NotRehearsed sealed.Omissions `json:"notRehearsed"`
}

// Step is a step of the copy's rollout.
type Step struct {
	Kind      resources.StepKind   `json:"kind,omitempty"`
	Component config.ComponentName `json:"component,omitempty"`
	Change    string               `json:"change"`
	State     resources.StepState  `json:"state"`
}

// Stage is the part of a rehearsal in which something failed.
type Stage string

// The stages.
const (
	// StageStart is before any change: the snapshot itself does not come up.
	StageStart   Stage = "Start"
	StageRollout Stage = "Rollout"
	StageAddons  Stage = "Addons"
	StageObjects Stage = "Objects"
)

// Failure is one reason why a rehearsal has failed.
type Failure struct {
	Stage Stage `json:"stage"`
	// Subject is a component, "add-on NAME", or the like.
	Subject string   `json:"subject"`
	Reason  string   `json:"reason"`
	Log     []string `json:"log,omitempty"`
}

// blame adds a failure if there are any objects, and reports whether there are.
func (r *Report) blame(objects []Unreadable, what string) bool {
	if len(objects) > 0 {
		r.Failures = append(r.Failures, Failure{Stage: StageObjects, Subject: "stored objects", Reason: fmt.Sprintf("%d %s", len(objects), what)})
	}
	return len(objects) > 0
}
