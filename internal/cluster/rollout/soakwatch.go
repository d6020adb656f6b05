package rollout

import (
	"fmt"
	"slices"
	"time"

	"github.com/skeg-project/skeg/internal/cluster/plan"
	"github.com/skeg-project/skeg/internal/model/component"
	"github.com/skeg-project/skeg/internal/model/records"
	"github.com/skeg-project/skeg/pkg/config"
	"github.com/skeg-project/skeg/pkg/resources"
)

// While an upgrade soaks, the leader watches the health of the upgraded components and the checks, and repeats the proofs. It
// keeps their results in memory, so a pass writes nothing to the store, and a new leader proves at once.

const (
	proofInterval = 5 * time.Minute
	// freshFor is how long a pass of the proofs may be relied on to end a soak.
	freshFor = time.Minute
	// crashGrace lets components exit a few times while a machine boots, or etcd finds its quorum again.
	crashGrace = time.Minute
)

// SoakProof is one pass of the proofs in a soak.
type SoakProof struct {
	Revision int64
	// Servers are the nodes whose API server is to be proven.
	Servers []string
	// Due asks for the pass to begin, unless it is running.
	Due bool
}

// Same reports whether two passes prove the same thing. p may be nil.
func (p *SoakProof) Same(other SoakProof) bool {
	return p != nil && p.Revision == other.Revision && slices.Equal(p.Servers, other.Servers)
}

// SoakVerdict is the result of a SoakProof.
type SoakVerdict struct {
	Of           SoakProof
	Began, Ended time.Time
	// Flaws are the checks that are still excused.
	Flaws   []records.Flaw
	Failure *resources.Failure
}

// watchSoak judges the upgraded components, and reports whether it has failed the rollout. steps counts those that are left.
func (d *decider) watchSoak(instances []plan.Instance, steps int) bool {
	if !Soaking(d.state) || d.current.Failure != nil {
		return false
	}
	soak := d.baseline().Soak
	var ailing records.Ailment
	var failure *resources.Failure
	judged := !d.changeOnTrial()
	if judged {
		ailing = d.findAilment(instances, soak.Ailing)
		failure = d.judgeAilment(ailing)
	}
	if failure != nil {
		ailing = records.Ailment{} // a rollout that is resumed gives the component its time again
	}
	if ailing != soak.Ailing {
		soak.Ailing = ailing
		d.putSoak(soak)
	}
	if judged && failure == nil && d.checksJudgeSoak() {
		d.checks.relaxed = steps == 0 && d.onlySoaks() && len(d.current.Checks.Unmet) == 0 && d.facts.Now.Before(SoakStatus(d.baseline(), d.head).Until)
		failure = d.watchChecks(d.checksInForce()).failure
	}
	if judged && failure == nil && !d.head.Config.Rollout.SkipProofs && !d.unrest(instances).Exists() {
		failure = d.proveSoak(instances)
	}
	if failure != nil {
		d.failOn(failure, true)
	}
	return failure != nil
}

// changeOnTrial reports whether a change made during the soak has restarted a control-plane component, and so answers for the
// control plane until it has been rolled out. Its rollback gets one step timeout to mend what the change has broken.
func (d *decider) changeOnTrial() bool {
	switch {
	case d.state.Baseline.Revision == d.head.Number:
		return false
	case d.head.Undoes != 0:
		return d.current.Phase != resources.PhaseWaiting || d.facts.Now.Sub(d.current.Started) <= d.head.Config.Rollout.StepTimeout.Std()
	}
	for slot, grant := range d.state.Grants {
		if grant.Revision > d.state.Baseline.Revision && kindOf(d.state, slot.Node, slot.Component) == resources.StepRestart {
			return true
		}
	}
	return false
}

// checksJudgeSoak reports whether a check that fails now is the upgrade's fault, because no step of a later change can be blamed.
func (d *decider) checksJudgeSoak() bool {
	untouched := d.state.Baseline.Revision == d.head.Number || (d.head.Undoes == 0 && !d.anyStepDone())
	return untouched && len(d.current.Checks.Owed)+len(d.state.NodeUpdates) == 0
}

// upgraded reports whether a component runs the new binaries during a soak.
func upgraded(name config.ComponentName) bool {
	return name == config.ComponentAPIServer || component.Elected(name)
}

func (d *decider) unwell(i plan.Instance) bool {
	return i.Online && (!i.Healthy || d.state.Reports[i.Node].Components[i.Component].Unstable)
}

// unrest returns why the control plane cannot be proven now, or the zero Reason.
func (d *decider) unrest(instances []plan.Instance) plan.Reason {
	if reason := plan.InProgress(instances); reason.Exists() {
		return reason
	}
	if n := slices.IndexFunc(instances, d.unwell); n >= 0 {
		return plan.NotHealthy(instances[n])
	}
	return plan.Reason{}
}

// findAilment returns an upgraded component that is unwell, and prefers the one that was. A component is not blamed while its node's
// etcd member, balancer or kubelet is unhealthy too.
func (d *decider) findAilment(instances []plan.Instance, was records.Ailment) (found records.Ailment) {
	for _, i := range instances {
		if !upgraded(i.Component) || i.Busy || !d.unwell(i) || d.lacksKubelet(plan.Step{Node: i.Node, Component: i.Component}) ||
			slices.ContainsFunc(instances, func(o plan.Instance) bool { return o.Node == i.Node && !upgraded(o.Component) && !o.Healthy }) {
			continue
		}
		if i.Node == was.Node && i.Component == was.Component {
			return was
		}
		if found.Node == "" {
			found = records.Ailment{Node: i.Node, Component: i.Component, Since: d.facts.Now}
		}
	}
	return found
}

// judgeAilment returns a failure once a component has been unwell for too long.
func (d *decider) judgeAilment(ailing records.Ailment) *resources.Failure {
	status := d.state.Reports[ailing.Node].Components[ailing.Component]
	if ailing.Node == "" || status.Healthy {
		return nil
	}
	limit := d.head.Config.Rollout.StepTimeout.Std()
	what := fmt.Sprintf("not healthy for %s during the soak", d.head.Config.Rollout.StepTimeout)
	if status.Crashing {
		limit, what = min(limit, crashGrace), "keeps exiting during the soak"
	}
	if deadline := ailing.Since.Add(limit); d.facts.Now.Before(deadline) {
		d.wakeAt(deadline)
		return nil
	}
	return d.failureOf(ailing.Node, ailing.Component, what)
}

// proveSoak asks for the next pass of the proofs, and returns the failure of the last one.
func (d *decider) proveSoak(instances []plan.Instance) *resources.Failure {
	proof := &SoakProof{Revision: d.head.Number, Due: true}
	for _, i := range instances {
		if i.Online && i.Component == config.ComponentAPIServer {
			proof.Servers = append(proof.Servers, i.Node)
		}
	}
	last := d.facts.SoakVerdict
	if !proof.Same(last.Of) {
		d.outcome.SoakProof = proof
		return nil
	}
	if last.Failure != nil {
		return last.Failure
	}
	if soak := d.baseline().Soak; !soak.Proven || !slices.Equal(soak.Flaws, last.Flaws) {
		soak.Proven, soak.Flaws = true, last.Flaws
		d.putSoak(soak)
	}
	next := last.Ended.Add(proofInterval)
	if proof.Due = !d.facts.Now.Before(next); !proof.Due {
		d.wakeAt(next)
	}
	d.outcome.SoakProof = proof
	return nil
}

// freshlyProven reports whether the proofs have just passed, in a pass that began after a time. If not, it asks for such a pass.
func (d *decider) freshlyProven(after time.Time) bool {
	proof, last := d.outcome.SoakProof, d.facts.SoakVerdict
	if d.head.Config.Rollout.SkipProofs || (proof.Same(last.Of) && !last.Began.Before(after) && d.facts.Now.Sub(last.Ended) < freshFor) {
		return true
	}
	if proof != nil {
		proof.Due = true
	} else {
		d.wakeAt(d.facts.Now) // the soak has begun in this very decision
	}
	return false
}

// wakeAt makes the leader look again no later than at a time.
func (d *decider) wakeAt(at time.Time) {
	if !at.IsZero() && (d.outcome.Wake.IsZero() || at.Before(d.outcome.Wake)) {
		d.outcome.Wake = at
	}
}
