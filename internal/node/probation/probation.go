// Package probation decides which pod a component runs on one node. A pod from a new grant, or from changed overrides
// in the Node document, first runs on probation. If it fails, the node returns to the last pod that worked.
//
// The package is pure, and needs neither etcd nor a leader.
package probation

import (
	"cmp"
	"fmt"
	"net/netip"
	"time"

	"github.com/skeg-project/skeg/internal/model/component"
	"github.com/skeg-project/skeg/internal/model/records"
	"github.com/skeg-project/skeg/internal/model/staticpod"
	"github.com/skeg-project/skeg/internal/pkg/digest"
	"github.com/skeg-project/skeg/pkg/config"
	"github.com/skeg-project/skeg/pkg/resources"
)

// CrashLoop is the number of failures after which an unhealthy component fails its probation, without waiting for the timeout.
const CrashLoop = 3

// Record is what a node keeps on disk for one component. It holds fully rendered pods, so a newer skegd restarts nothing.
type Record struct {
	// Grant is the serial of the last grant that the node acted on. Failure is set if that grant failed.
	Grant   int64              `json:"grant"`
	Failure *resources.Failure `json:"failure,omitempty"`
	Current Instance           `json:"current"`
	// Proven is set once Current has passed its probation, or has been healthy if it had none. Until then, LastGood is
	// the last instance that was proven.
	Proven   bool      `json:"proven"`
	LastGood *Instance `json:"lastGood,omitempty"`
	Trial    *Trial    `json:"trial,omitempty"`
	// Rejected is set while the Node document holds overrides that have failed.
	Rejected *Rejection `json:"rejected,omitempty"`
}

// Instance is a pod and what it was rendered from.
type Instance struct {
	Settings staticpod.Settings `json:"settings"`
	// Overrides is a hash of what the Node document adds to the settings. That is OverrideValues, and for a kubelet also
	// SecondaryAddress.
	Overrides        string                  `json:"overrides"`
	OverrideValues   config.Component        `json:"overrideValues,omitzero"`
	SecondaryAddress netip.Addr              `json:"secondaryAddress,omitzero"`
	Pod              resources.StaticPodSpec `json:"pod"`
}

// Trial holds the conditions of a probation that is under way.
type Trial struct {
	Timeout  config.Duration `json:"timeout"`
	MinReady config.Duration `json:"minReady"`
	// Local is set if a change to the Node document started the probation, rather than a grant.
	Local bool `json:"local,omitempty"`
	// Baseline is set while the probation waits for a proof that the new settings work.
	Baseline *Baseline `json:"baseline,omitempty"`
	// Held keeps the new instance from starting until a peer has proven the new settings.
	Held bool `json:"held,omitempty"`
	// OneWay is as in records.Grant.
	OneWay bool `json:"oneWay,omitempty"`
}

// Rejection records the hash of overrides that failed their probation, and the failure.
type Rejection struct {
	Overrides string            `json:"overrides"`
	Failure   resources.Failure `json:"failure"`
}

// Inputs are what the node knows at one moment.
type Inputs struct {
	Host staticpod.Host
	// Grant is the component's newest grant. It is nil if there is none, or if etcd cannot be reached.
	Grant *records.Grant
	// Rollout are the rollout settings that apply to a change of the Node document.
	Rollout config.Rollout
	Service resources.ServiceSpec
	// WantedFor is how long the current pod has been wanted, and HealthyFor is how long it has been healthy. Both count only the
	// time that this daemon process has observed.
	WantedFor, HealthyFor time.Duration
	// Baseline runs the proof against the unchanged cluster. It is called just before the current instance is replaced.
	Baseline func(current Instance) Baseline
	Verdict  Verdict
	// GivenUp is set if the revision of the last grant is being rolled back.
	GivenUp bool
	// Log returns the component's last lines.
	Log func() []string
}

// nodeOverrides is the part of the Node document that applies to one component and can change while the node runs.
// Without a secondary address, its JSON equals that of config.Component, so hashes that earlier releases stored stay
// valid.
type nodeOverrides struct {
	config.Component
	SecondaryAddress netip.Addr `json:"secondaryAddress,omitzero"`
}

func overridesOf(node *config.Node, name config.ComponentName) nodeOverrides {
	overrides := nodeOverrides{Component: staticpod.WithoutSANs(node.Overrides.Component(name))}
	if name == config.ComponentKubelet {
		overrides.SecondaryAddress = node.SecondaryAddress
	}
	return overrides
}

// OverridesHash identifies all that a Node document adds to a component's settings.
func OverridesHash(node *config.Node, name config.ComponentName) string {
	return digest.Of(overridesOf(node, name))
}

// First returns the record of a component that has never run on this node.
func First(settings staticpod.Settings, revision int64, host staticpod.Host) Record {
	return Record{Current: render(settings, revision, overridesOf(host.Node, settings.Component), host)}
}

// Reset forgets that the component has ever worked, so that Next renders it for the node as it now is.
func (r Record) Reset() Record {
	r.Proven, r.LastGood, r.Trial = false, nil, nil
	return r
}

// Next returns the record as it should be now.
func (r Record) Next(in Inputs) Record {
	r = r.evaluate(in)

	name := r.Current.Settings.Component
	overrides := overridesOf(in.Host.Node, name)
	wanted := OverridesHash(in.Host.Node, name)
	if r.Rejected != nil && r.Rejected.Overrides == wanted {
		overrides, wanted = nodeOverrides{r.Current.OverrideValues, r.Current.SecondaryAddress}, r.Current.Overrides
	} else {
		r.Rejected = nil
	}

	switch {
	case in.Grant != nil && in.Grant.Serial != r.Grant:
		r.Grant, r.Failure = in.Grant.Serial, nil
		trial := Trial{Timeout: in.Grant.Timeout, MinReady: in.Grant.MinReady, Held: in.Grant.Prover == records.ProverPeer, OneWay: in.Grant.OneWay}
		return r.startTrial(in, render(in.Grant.Settings, in.Grant.Revision, overrides, in.Host), trial, in.Grant.Prover != "")
	case wanted != r.Current.Overrides && (r.Trial == nil || r.Trial.Local):
		trial := Trial{Timeout: in.Rollout.StepTimeout, MinReady: in.Rollout.MinReady, Local: true}
		return r.startTrial(in, render(r.Current.Settings, r.Current.Pod.Revision, overrides, in.Host), trial, component.Provable(name) && !in.Rollout.SkipProofs)
	case !r.Proven && r.LastGood == nil:
		// The component has never worked, so there is no pod to preserve. Render it again, because a joining node may
		// have been given a new etcd membership.
		r.Current = render(r.Current.Settings, r.Current.Pod.Revision, overrides, in.Host)
	}
	return r
}

func render(settings staticpod.Settings, revision int64, overrides nodeOverrides, host staticpod.Host) Instance {
	host.Node = new(*host.Node)
	host.Node.SecondaryAddress = overrides.SecondaryAddress // the Node document's address may have been rejected
	pod := staticpod.Render(settings, overrides.Component, host)
	pod.Revision = revision
	return Instance{
		Settings: settings, Overrides: digest.Of(overrides), OverrideValues: overrides.Component, SecondaryAddress: overrides.SecondaryAddress, Pod: pod,
	}
}

func (r Record) startTrial(in Inputs, next Instance, trial Trial, prove bool) Record {
	if next.Pod.Hash == r.Current.Pod.Hash && r.Proven {
		r.Current = next // the inputs differ but the pod is the same, so nothing restarts
		return r
	}
	if r.Proven {
		r.LastGood = new(r.Current)
	}
	if prove {
		trial.Baseline = new(in.Baseline(r.Current))
	}
	r.Current, r.Proven, r.Trial = next, false, &trial
	return r
}

// evaluate ends the probation if the current instance has passed or failed it.
func (r Record) evaluate(in Inputs) Record {
	if r.Proven {
		return r
	}
	service := in.Service
	if service.Hash != r.Current.Pod.Hash {
		service = resources.ServiceSpec{Reason: "it has not been started"}
	}
	if r.Trial == nil {
		if r.Proven = service.Healthy; r.Proven {
			r.LastGood = nil
		}
		return r
	}
	if r.Trial.OneWay && service.Healthy {
		r.LastGood = new(r.Current) // so a failure leaves the new instance running
	}
	if r.Trial.Baseline != nil && in.Verdict.Of == r.Attempt() {
		if in.Verdict.Flaw != "" {
			return r.fail(in, in.Verdict.Flaw)
		}
		r.Trial = new(*r.Trial)
		r.Trial.Baseline, r.Trial.Held = nil, false
	}
	works := service.Healthy && r.Trial.Baseline == nil
	// The old instance's shutdown delay does not count against the new instance's timeout.
	overdue := in.WantedFor >= r.Trial.Timeout.Std()+r.Progress().ShutdownDelay.Std()
	switch {
	case works && in.HealthyFor >= r.Trial.MinReady.Std():
		r.Proven, r.LastGood, r.Trial = true, nil, nil
		return r
	case in.GivenUp && !r.Trial.Local:
		return r.fail(in, "its step was given up")
	case works:
		return r
	case service.Failures >= CrashLoop && !service.Healthy:
		return r.fail(in, fmt.Sprintf("failed %d times in a row: %s", service.Failures, service.Reason))
	case overdue && (service.Healthy || r.Trial.Held):
		return r.fail(in, fmt.Sprintf("the new settings have not shown within %s that they work", r.Trial.Timeout))
	case overdue:
		return r.fail(in, fmt.Sprintf("not healthy after %s: %s", r.Trial.Timeout, service.Reason))
	default:
		return r
	}
}

func (r Record) fail(in Inputs, reason string) Record {
	failure := resources.Failure{Node: in.Host.Node.Name, Component: r.Current.Settings.Component, Reason: reason}
	if !r.Trial.Held { // a held instance never started, so the log would be the old instance's
		failure.Log = in.Log()
	}
	if r.Trial.Local {
		r.Rejected = &Rejection{Overrides: r.Current.Overrides, Failure: failure}
	} else {
		r.Failure = &failure
	}
	if r.LastGood != nil {
		r.Current, r.Proven, r.LastGood = *r.LastGood, true, nil
	}
	r.Trial = nil
	return r
}

// Progress returns what the leader needs to know of the record.
func (r Record) Progress() records.Progress {
	// Until the new instance is proven, the old instance may still be stopping, so report the old shutdown delay.
	stopping := cmp.Or(r.LastGood, &r.Current)
	return records.Progress{
		Grant: r.Grant, Shape: r.Current.Settings.Shape(), Probation: r.Trial != nil, Failure: r.Failure,
		ShutdownDelay: stopping.Settings.Inputs.ShutdownDelay,
	}
}
