package rollout

import (
	"cmp"
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/skeg-project/skeg/internal/cluster/plan"
	"github.com/skeg-project/skeg/internal/model/component"
	"github.com/skeg-project/skeg/internal/model/configdoc"
	"github.com/skeg-project/skeg/internal/model/records"
	"github.com/skeg-project/skeg/internal/pki/pki"
	"github.com/skeg-project/skeg/pkg/config"
	"github.com/skeg-project/skeg/pkg/resources"
)

// A rotation replaces keys. Each of its phases is a revision, as each minor of an upgrade is.
//
//   - Done: the nodes confirm the phase's files, the components that read keys only at their start are restarted, and the leader
//     carries out a RotationTask. Then the leader writes the next phase.
//   - Proven: each restart is proven like any other.
//   - Undone: an abort swaps the two sets of keys, and runs the same phases. There is none once the old keys are retired.

// RotationTask is work that the leader does in the background for a phase. The zero value means none.
type RotationTask struct {
	Kind RotationTaskKind
	// Since names the phase, as in pki.Rotation.
	Since int64
}

// RotationTaskKind says what a RotationTask does.
type RotationTaskKind string

const (
	// FinishPhase is the work after the restarts of the phases Sign and Retire.
	FinishPhase RotationTaskKind = "FinishPhase"
	// ListDependents finds what depends on the old keys, again and again until they are retired.
	ListDependents RotationTaskKind = "ListDependents"
)

// RotationResult is the newest result of the RotationTask that the last Outcome asked for. It is zero until there is one.
type RotationResult struct {
	Task       RotationTask
	Err        error
	Dependents []resources.KeyDependent
}

// rotationOf returns the initial status of a revision's rollout, or nil if the revision is no part of a rotation.
func rotationOf(revision *records.Revision) *resources.Rotation {
	r := revision.Rotation
	if r == nil || (!r.Active() && r.Since != revision.Number) {
		return nil
	}
	return &resources.Rotation{Scope: string(r.Scope), Phase: string(r.Phase), Aborted: r.Aborted}
}

// DescribeRotation says in a few words what a rotation is doing.
func DescribeRotation(r resources.Rotation) string {
	keys := pki.Scope(r.Scope)
	switch done := pki.Phase(r.Phase) == pki.PhaseDone; {
	case r.Aborted && done:
		return fmt.Sprintf("aborted the rotation of %s", keys)
	case r.Aborted:
		return fmt.Sprintf("abort the rotation of %s: %s", keys, r.Phase)
	case done:
		return fmt.Sprintf("rotated %s", keys)
	default:
		return fmt.Sprintf("rotate %s: %s", keys, r.Phase)
	}
}

// CheckRotation says why no rotation can begin now, or returns nil.
func CheckRotation(state *records.ClusterState, scope pki.Scope) error {
	head := state.Head
	switch {
	case head.Rotation.Active():
		return fmt.Errorf("a rotation of %s is under way; `skegctl rollout status` shows it", head.Rotation.Scope)
	case head.Soaks(): // a failure could not be told from one of the upgrade, and an abort would undo both
		return fmt.Errorf("the upgrade to %s has not ended its soak; `skegctl rollout proceed` finishes it, and `skegctl rollout abort` undoes it", head.Config.Kubernetes.Version)
	case state.Baseline.Revision != head.Number || len(head.RemainingVersions) > 0:
		return fmt.Errorf("revision %d has not been rolled out; wait for it, or run `skegctl rollout abort`", head.Number)
	}
	members := state.ControlPlane()
	for _, member := range members {
		switch {
		case !member.Voter:
			return fmt.Errorf("%s has not finished joining; wait for it, or remove it with `skegctl node remove`", member.Name)
		case !state.Online[member.Name]:
			return fmt.Errorf("%s is down, and every control-plane node must be given the new keys; %s", member.Name, plan.StartOrRemove)
		case head.Rotation != nil && state.Reports[member.Name].Revision < head.Rotation.Since:
			return fmt.Errorf("%s has not finished the last rotation; `skegctl health` says why", member.Name)
		}
	}
	if len(members) == 2 && scope.Covers(pki.ScopeCA) {
		return errors.New("etcd has two members, so neither can be restarted; add a third control-plane node")
	}
	return nil
}

// awaitingKeys makes the rollout wait until every node that is up has the files of the phase, and reports whether it has to. A
// fix for a broken instance waits only for its own node.
func (d *decider) awaitingKeys(steps []plan.Step) bool {
	r := d.head.Rotation
	if !r.Active() {
		return false
	}
	var late []string
	for name, report := range d.state.Reports {
		if report.Revision < r.Since && d.state.Online[name] {
			late = append(late, name)
		}
	}
	if len(late) == 0 {
		return false
	}
	if len(steps) > 0 && !steps[0].OnlyKeys() && !slices.Contains(late, steps[0].Node) && d.state.Reports[steps[0].Node].Components[steps[0].Component].Crashing {
		return false
	}
	d.awaitConfirmation(slices.Min(late))
	return true
}

func (d *decider) awaitConfirmation(node string) {
	reason := plan.Reason{Code: resources.ReasonKeysPending, Node: node, Text: node + " has not confirmed this phase's keys yet"}
	if d.state.Reports[node].RenewalError == "" {
		d.set(resources.PhaseRolling, reason)
		return
	}
	reason.Text = node + " cannot take up this phase's keys; `skegctl health` says why"
	d.set(resources.PhaseWaiting, reason)
}

// endPhase takes the place of conclude while a rotation is active.
func (d *decider) endPhase(verdict plan.Verdict) {
	r := d.head.Rotation
	d.moveBaseline()
	d.closeServedReboots()
	for _, member := range d.state.ControlPlane() {
		confirmed := d.state.Reports[member.Name].Revision >= r.Since
		if slices.Contains(verdict.Behind, member.Name) || (!confirmed && !d.state.Online[member.Name]) {
			d.set(resources.PhaseWaiting, plan.NodeDown(member.Name, member.Name+" is down, and no phase ends without a control-plane node"))
			return
		} else if !confirmed {
			d.awaitConfirmation(member.Name)
			return
		}
	}
	if (r.Phase != pki.PhaseTrust && d.awaitingWork()) || (r.Phase == pki.PhaseSign && d.holdingRetirement()) {
		return
	}
	next := Successor(d.state, d.head, Author, "", d.facts.Now)
	next.RolledOut, next.Reboots, next.Rotation = d.head.Number, UnfinishedReboots(d.state), r.Next(next.Number)
	next.Note = DescribeRotation(*rotationOf(next))
	d.outcome.Revision, d.outcome.EndTokens = next, r.Phase == pki.PhaseSign && r.Replaces(pki.ScopeCA) && !r.Aborted
	d.set(resources.PhaseComplete, plan.Reason{})
	d.current.Continues = true
}

// ask has the leader run a task, and returns its result if it has one.
func (d *decider) ask(kind RotationTaskKind) (RotationResult, bool) {
	d.outcome.RotationTask = RotationTask{Kind: kind, Since: d.head.Rotation.Since}
	return d.facts.Rotation, d.facts.Rotation.Task == d.outcome.RotationTask
}

// rotationStatus returns the head's status, as a copy that may be changed.
func (d *decider) rotationStatus() *resources.Rotation {
	d.current.Rotation = new(*cmp.Or(d.current.Rotation, rotationOf(d.head)))
	return d.current.Rotation
}

// awaitingWork makes the rollout wait for FinishPhase, and reports whether it has to.
func (d *decider) awaitingWork() bool {
	status := d.rotationStatus()
	if status.Finished {
		return false
	}
	switch result, ended := d.ask(FinishPhase); {
	case !ended:
		d.set(resources.PhaseRolling, plan.Reason{Code: resources.ReasonKeyWork, Text: "bringing the stored data in line with the keys"})
	case result.Err != nil:
		d.set(resources.PhaseWaiting, plan.Reason{Code: resources.ReasonKeyWorkFailed, Text: result.Err.Error() + "; skeg keeps trying"})
	default:
		status.Finished, d.outcome.RotationTask = true, RotationTask{}
	}
	return !status.Finished
}

// holdingRetirement lists what depends on the old keys, and reports whether the rotation has to hold before it retires them.
func (d *decider) holdingRetirement() bool {
	if slices.Contains(d.current.Waived, resources.Hold{Keys: true}) {
		return false
	}
	result, ended := d.ask(ListDependents)
	if !ended {
		if !d.has(plan.Reason{Code: resources.ReasonKeysHeld}) && !d.has(plan.Reason{Code: resources.ReasonKeysInUse}) { // a new leader lists again
			d.set(resources.PhaseRolling, plan.Reason{Code: resources.ReasonKeyWork, Text: "listing what depends on the old keys"})
		}
		return true
	}
	if result.Err != nil {
		result.Dependents = []resources.KeyDependent{{Kind: "Cluster", Reason: "what depends on the old keys cannot be listed: " + result.Err.Error(), Blocks: true}}
	}
	all := slices.Concat(d.absentWorkers(), result.Dependents)
	blocking := slices.DeleteFunc(slices.Clone(all), func(k resources.KeyDependent) bool { return !k.Blocks })
	d.rotationStatus().Dependents = BoundDependents(all)

	const proceed = "; `skegctl rollout proceed` retires them now"
	wait := hold{Hold: resources.Hold{Keys: true}}
	switch {
	case len(blocking) > 0:
		// Readers see the reason, and it reaches events, so it has no names.
		var kinds []string
		for _, dependent := range blocking {
			kinds = append(kinds, dependent.Kind)
		}
		slices.Sort(kinds)
		text := fmt.Sprintf("the old keys are still needed (%s); `skegctl rollout status` shows an admin by what", strings.Join(slices.Compact(kinds), ", "))
		wait.reason = plan.Reason{Code: resources.ReasonKeysInUse, Text: text + proceed}
	case d.head.Rotation.Hold:
		wait.reason = plan.Reason{Code: resources.ReasonKeysHeld, Text: "the new keys are in use, and the old ones still work" + proceed}
	default:
		return false
	}
	d.hold(wait)
	return true
}

// absentWorkers returns the workers whose kubelets have not taken up the new keys, because they are down or their pool is paused.
func (d *decider) absentWorkers() (absent []resources.KeyDependent) {
	for _, step := range slices.Concat(d.nodeSteps, d.paused) {
		if step.From.Keys == step.To.Keys {
			continue
		}
		reason := "it is down, and its kubelet has not taken up the new keys"
		if d.state.Online[step.Node] {
			reason = "its kubelet cannot restart without taking new settings, and its pool is paused"
		}
		absent = append(absent, resources.KeyDependent{Kind: "Node", Name: step.Node, Reason: reason, Blocks: true})
	}
	return absent
}

// rotatesOnly reports whether a rotation is active, and no other change is being rolled out with it. A failure or an abort is then
// about the rotation. Otherwise it undoes that change, and the rotation goes on.
func rotatesOnly(state *records.ClusterState) bool {
	head := state.Head
	return head.Rotation.Active() && (head.Number == head.Rotation.Since || head.Undoes != 0 || head.Number == state.Baseline.Revision)
}

// checkTurnBack says why a rotation cannot be aborted, or returns nil.
func checkTurnBack(r *pki.Rotation) error {
	switch {
	case r.Aborted:
		return errors.New("the rotation is already on its way back to the old keys")
	case !r.Abortable():
		return errors.New("the old keys have been retired, so the rotation can only go on")
	}
	return nil
}

// turnBack makes an undoing revision abort the rotation, if that is what it undoes.
func turnBack(state *records.ClusterState, undo *records.Revision, why string) {
	if r := state.Head.Rotation; rotatesOnly(state) && r.Abortable() {
		undo.Rotation = r.Abort(undo.Number)
		if r.FormerKeyType != "" && state.Baseline.Revision >= r.Began { // the configuration to go back to already has the new type
			setKeyType(undo, r.FormerKeyType)
		}
		undo.Note = fmt.Sprintf("%s (%s)", DescribeRotation(*rotationOf(undo)), why)
	}
}

func setKeyType(revision *records.Revision, keyType config.KeyType) {
	// The text was valid when it was stored. If it cannot be changed all the same, the abort matters more, and health warns of the field.
	if text, err := configdoc.Set(configdoc.Source{Text: []byte(revision.Text)}, string(keyType), "serviceAccounts", "keyType"); err == nil {
		revision.Text, revision.Config.ServiceAccounts.KeyType = string(text.Text), keyType
	}
}

// describeUndo says what an undoing revision goes back to.
func describeUndo(undo, good *records.Revision) string {
	if undo.Rotation.Active() && undo.Rotation.Since == undo.Number {
		return fmt.Sprintf("revision %d goes back to the old keys", undo.Number)
	}
	return fmt.Sprintf("revision %d goes back to revision %d", undo.Number, good.Number)
}

// outlineRotation adds the later phases to the outline of a revision that begins or aborts a rotation.
func outlineRotation(state *records.ClusterState, revision *records.Revision, outline []resources.Step) []resources.Step {
	if r := revision.Rotation; !r.Active() || r.Since <= state.Head.Number {
		return outline
	}
	phased := func(step resources.Step, r *pki.Rotation) resources.Step {
		step.Change += " (" + string(r.Phase) + ")"
		return step
	}
	for n, step := range outline {
		if step.Change == plan.ReloadKeys {
			outline[n] = phased(step, revision.Rotation)
		}
	}
	instances := slices.Concat(Instances(state, Survey{}), NodeInstances(state))
	for r := revision.Rotation.Next(revision.Number + 1); r.Active(); r = r.Next(r.Since + 1) {
		if r.Phase == pki.PhaseRetire && r.Hold {
			outline = append(outline, resources.Step{Kind: resources.StepHold, Change: "wait for `skegctl rollout proceed`", State: resources.StepPending})
		}
		for _, name := range component.All {
			for _, i := range instances {
				if i.Component == name && r.ReloadOf(name).Revision == r.Since {
					outline = append(outline, phased(pending(state, plan.Step{Node: i.Node, Component: name, To: component.Shape{Keys: r.Since}}), r))
				}
			}
		}
	}
	return outline
}
