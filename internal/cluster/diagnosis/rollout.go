package diagnosis

import (
	"cmp"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/skeg-project/skeg/internal/cluster/rollout"
	"github.com/skeg-project/skeg/internal/model/component"
	"github.com/skeg-project/skeg/internal/model/records"
	"github.com/skeg-project/skeg/pkg/config"
	"github.com/skeg-project/skeg/pkg/resources"
)

func (d *diagnosis) examineRollout() {
	r := rollout.Of(d.State, d.State.Head.Time)
	if r.Phase == resources.PhaseComplete {
		if pending := rollout.Remaining(d.State); len(pending) > 0 {
			node := pending[0].Node
			d.add(finding{dependencies: []Key{{node, subjectDaemon}}, Problem: Problem{
				Key: Key{node, subjectRollout}, Message: "the node has yet to catch up", Next: []Remedy{awaitHealth(), daemonLog(node)},
			}})
		}
		return
	}
	if rollout.Holds(r) {
		return
	}
	r = rollout.Detailed(d.State, r)
	f := finding{Problem: Problem{
		Key: Key{Subject: subjectRollout}, Message: strings.TrimSuffix(fmt.Sprintf("revision %d is %s: %s", r.Revision, r.Phase, r.Reason), ": "),
	}}
	if r.Rotation != nil {
		f.Message += " (" + rollout.DescribeRotation(*r.Rotation) + ")"
	}
	switch {
	case r.Failure != nil:
		f.Detail = r.Failure.Reason
		if line := exitLine(r.Failure.Log); line != "" {
			f.Detail = "its log says: " + line
		}
		f.Next = slices.Concat(d.abortRemedy(), []Remedy{showFailure(), retryStep()})
	case r.Phase == resources.PhasePaused:
		f.Next = append([]Remedy{resume()}, d.abortRemedy()...)
	case r.Phase == resources.PhaseWaiting:
		f.dependencies, f.Next = slices.Concat(d.etcdDependencies(), d.blockers(r)), append([]Remedy{showSteps()}, d.abortRemedy()...)
	default:
		d.explainProgress(&f, r)
	}
	d.add(f)
}

// explainProgress fills in the finding of a rollout that should be advancing by itself.
func (d *diagnosis) explainProgress(f *finding, r resources.RolloutSpec) {
	leader := d.State.Holders[records.LockLeader]
	f.dependencies, f.Next = append(d.etcdDependencies(), Key{leader, subjectDaemon}), []Remedy{follow()}
	if d.Now.Sub(r.Advanced) > d.State.Head.Config.Rollout.StepTimeout.Std() {
		f.Detail = "it has not advanced since " + r.Advanced.UTC().Format(time.RFC3339)
		f.Next = append([]Remedy{showSteps(), daemonLog(cmp.Or(leader, d.Self))}, d.abortRemedy()...)
	}
	if node := r.ReasonNode; r.ReasonCode == resources.ReasonFetching {
		f.dependencies = append(f.dependencies, Key{node, subjectDaemon}, d.suspectFetch(node, r.ReasonCode))
	}
	for _, step := range r.Steps {
		if step.State == resources.StepRunning {
			f.dependencies = append(f.dependencies, Key{step.Node, subjectDaemon})
			if d.State.Reports[step.Node].Components[step.Component].Crashing {
				f.dependencies = append(f.dependencies, Key{step.Node, string(step.Component)})
			}
		}
	}
}

// blockers lists what a rollout can be waiting for, in the order in which the leader checks.
func (d *diagnosis) blockers(r resources.RolloutSpec) (keys []Key) {
	for _, node := range r.Behind {
		keys = append(keys, Key{node, subjectDaemon})
	}
	controlPlane := d.State.ControlPlane()
	for _, member := range controlPlane {
		if member.Voter {
			keys = append(keys, Key{member.Name, subjectDaemon})
		}
	}
	for _, name := range component.All {
		for _, member := range controlPlane {
			if member.Voter && !d.State.Reports[member.Name].Components[name].Probation {
				keys = append(keys, Key{member.Name, string(name)})
			}
		}
	}
	// A worker blocks a rollout only if the rollout's reason names that worker.
	if node := r.ReasonNode; d.State.Members[node].Worker() {
		keys = append(keys, Key{node, subjectDaemon}, Key{node, string(config.ComponentKubelet)})
	}
	return keys
}

// abortRemedy suggests `skegctl rollout abort`, but only if the abort would be accepted.
func (d *diagnosis) abortRemedy() []Remedy {
	if rollout.CheckAbort(d.State) != nil {
		return nil
	}
	return []Remedy{abort(d.State.Baseline.Revision)}
}
