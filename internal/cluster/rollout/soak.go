package rollout

import (
	"cmp"
	"fmt"
	"maps"
	"slices"
	"strings"
	"time"

	"github.com/skeg-project/skeg/internal/cluster/plan"
	"github.com/skeg-project/skeg/internal/model/records"
	"github.com/skeg-project/skeg/internal/model/versions"
	"github.com/skeg-project/skeg/pkg/config"
	"github.com/skeg-project/skeg/pkg/resources"
)

// The soak of an upgrade keeps a new minor emulated for rollout.soak, so that the upgrade can still be undone.
//
//   - Done: a revision with SoakFrom asks only for the first half of an upgrade. It is rolled out like any other, and so are the
//     revisions that follow it, which inherit SoakFrom. The head's rollout then holds. At the end, the leader writes a revision
//     without SoakFrom, whose rollout is the second half.
//   - Proven: see soakwatch.go.
//   - Undone: by a revision with the baseline's settings and the old version.

// SetSoak decides whether a revision that an operator has drafted from the head soaks, or says why it cannot.
func SetSoak(state *records.ClusterState, next *records.Revision) error {
	head, version, wanted := state.Head, next.Config.Kubernetes.Version, next.Config.Rollout.Soak > 0
	for _, hop := range Versions(next) {
		if wanted && versions.MinorOf(hop) > state.MinorFloor && !versions.CanEmulate(hop) {
			return fmt.Errorf("rollout.soak is set, but Kubernetes %s cannot emulate the minor before it, so the upgrade could not be undone; "+
				"set rollout.soak to 0 until the cluster runs %[1]s", hop)
		}
	}
	// If the head already asks for a soak of this version and has no SoakFrom, that soak has ended.
	begins := wanted && (version != head.Config.Kubernetes.Version || head.Config.Rollout.Soak == 0)
	next.SoakFrom = config.Version{}
	if versions.MinorOf(version) > state.MinorFloor && (begins || head.Soaks()) {
		next.SoakFrom = state.Baseline.Version
	}
	return nil
}

// WithoutUpgrade returns a revision that soaks as it would be at the old version.
func WithoutUpgrade(revision *records.Revision) (*records.Revision, error) {
	old := *revision
	old.SoakFrom = config.Version{}
	return &old, SetVersion(&old, []config.Version{revision.SoakFrom})
}

// Soaking reports whether an upgrade soaks. The rollout of another change may be running meanwhile.
func Soaking(state *records.ClusterState) bool {
	return state.Baseline.Soak.Running() && state.Head.Soaks()
}

// StaysInSoak reports whether a revision leaves the soak that is running, and the upgrade after it, as they are.
func StaysInSoak(state *records.ClusterState, revision *records.Revision) bool {
	return Soaking(state) && slices.Equal(Versions(revision), Versions(state.Head)) && revision.Config.Kubernetes.Version == state.Baseline.Soak.Version &&
		revision.Config.Rollout.Soak >= state.Head.Config.Rollout.Soak
}

// SoakStatus returns the soak of a baseline as the API shows it under a revision, or nil if no soak is running.
func SoakStatus(baseline records.Baseline, revision *records.Revision) *resources.Soak {
	soak := baseline.Soak
	if !soak.Running() {
		return nil
	}
	until := soak.Began.Add(revision.Config.Rollout.Soak.Std())
	if !soak.Waived.IsZero() && soak.Waived.Before(until) {
		until = soak.Waived
	}
	return &resources.Soak{Version: soak.Version, From: baseline.Version, Began: soak.Began, Until: until, RolledOut: baseline.Revision}
}

// DescribeSoak says in a few words what soaks, and for how long.
func DescribeSoak(soak *resources.Soak) string {
	return fmt.Sprintf("Kubernetes %s soaks until %s", soak.Version, soak.Until.UTC().Format(time.RFC3339))
}

// soakAfter returns the baseline's soak once the head has been rolled out. Another release of the same minor soaks afresh.
func (d *decider) soakAfter(soak records.Soak) records.Soak {
	version := d.head.Config.Kubernetes.Version
	switch {
	case !d.head.Soaks():
		return records.Soak{}
	case soak.Running() && soak.Version == version:
		return soak
	}
	snapshot := d.current.Snapshot
	// A revision that takes over near the end of the first half takes no snapshot of its own.
	for _, number := range slices.Backward(slices.Sorted(maps.Keys(d.state.Rollouts))) {
		if number > d.state.Baseline.Revision {
			snapshot = cmp.Or(d.state.Rollouts[number].Snapshot, snapshot)
		}
	}
	return records.Soak{Version: version, Began: d.facts.Now, Snapshot: snapshot}
}

func (d *decider) putSoak(soak records.Soak) {
	baseline := d.baseline()
	baseline.Soak = soak
	d.outcome.Baseline = &baseline
}

// onlySoaks reports whether the head has been rolled out in a soak, and no node is in the middle of catching up.
func (d *decider) onlySoaks() bool {
	baseline := d.state.Baseline
	return Soaking(d.state) && baseline.Revision == d.head.Number && baseline.BuiltinsRevision == d.head.Number &&
		d.current.Failure == nil && len(d.state.NodeUpdates)+len(d.current.Checks.Owed) == 0
}

// holdForSoak holds the rollout of a head that has been rolled out, until the soak may end. The soak outlasts rollout.soak for as
// long as the second half could not begin, so that the proofs' last pass is fresh when it does.
func (d *decider) holdForSoak(verdict plan.Verdict) {
	soak := SoakStatus(d.baseline(), d.head)
	d.current.Behind = verdict.Behind[:min(len(verdict.Behind), storedBehind)]
	wait := hold{Hold: resources.Hold{Until: soak.Until}, reason: plan.Reason{Code: resources.ReasonUpgradeSoaking, Text: fmt.Sprintf(
		"%s; `skegctl rollout abort` goes back to %s%s", DescribeSoak(soak), soak.From, orProceed)}}
	if unmet := d.unmetAmong(d.checksInForce()); len(unmet) > 0 {
		wait = d.holdFor(unmet)
		wait.reason.Text = "the upgrade fails unless the checks hold again within their timeout: " + wait.reason.Text
	} else if !d.facts.Now.Before(soak.Until) {
		if wait = d.awaitEndOfSoak(soak); !wait.reason.Exists() {
			d.endSoak()
			return
		}
		wait.reason.Text = fmt.Sprintf("the soak of Kubernetes %s is due to end, but %s", soak.Version, wait.reason.Text)
	}
	if verdict.Behind != nil {
		wait.reason.Text += "; " + verdict.Wait.Text
	}
	if pools := d.turns.pausedPools(d.paused); len(pools) > 0 {
		wait.reason.Text += "; steps are left in the paused pool " + strings.Join(pools, ", ")
	}
	d.hold(wait)
}

// awaitEndOfSoak returns what keeps a soak whose time is up from ending, or the zero hold.
func (d *decider) awaitEndOfSoak(soak *resources.Soak) hold {
	instances := Instances(d.state, d.facts.Survey)
	for _, i := range instances {
		if !i.Online {
			return hold{reason: plan.NodeDown(i.Node, i.Node+" is down"), blocked: true}
		}
	}
	if reason := d.unrest(instances); reason.Exists() {
		return hold{reason: reason, blocked: true}
	}
	if wait := closedWindow(d.head, d.facts.Now); wait.reason.Exists() && !d.waived("") {
		wait.reason.Text += orProceed
		return wait
	}
	if !d.freshlyProven(soak.Until) {
		return hold{reason: plan.Reason{Code: resources.ReasonUpgradeSoaking, Text: "the proofs have to pass once more"}}
	}
	return d.awaitChecks(d.checksInForce())
}

// endSoak writes the revision that finishes the upgrade. Until its first step, the upgrade can still be undone.
func (d *decider) endSoak() {
	soak := d.baseline().Soak
	soak.Over = true
	d.putSoak(soak)
	d.set(resources.PhaseComplete, plan.Reason{})
	d.current.Continues, d.current.Behind = true, nil
	next := Successor(d.state, d.head, Author, "end of the soak of "+soak.Version.String(), d.facts.Now)
	next.SoakFrom, next.RolledOut, next.Reboots = config.Version{}, d.head.Number, UnfinishedReboots(d.state)
	d.outcome.Revision = next
}

// waiveSoak returns the writes that bring the end of the soak forward to now.
func waiveSoak(state *records.ClusterState, r resources.RolloutSpec, now time.Time) (records.Decision, error) {
	baseline := state.Baseline
	switch {
	case baseline.Revision != r.Revision:
		return records.Decision{}, fmt.Errorf("the rollout of revision %d is %s; the soak can be ended once that revision has been rolled out", r.Revision, r.Phase)
	case r.Phase == resources.PhasePaused || r.Phase == resources.PhaseFailed:
		return records.Decision{}, fmt.Errorf("the rollout of revision %d is %s: %s", r.Revision, r.Phase, r.Reason)
	case !now.Before(SoakStatus(baseline, state.Head).Until):
		return records.Decision{}, fmt.Errorf("the soak's time is up, and what is left cannot be skipped: %s", r.Reason)
	}
	baseline.Soak.Waived = now
	return records.Decision{Baseline: &baseline}, nil
}

// soakIsLast reports whether the soak is all that is left to undo: no change made during it is still on its way.
func soakIsLast(state *records.ClusterState) bool {
	return Soaking(state) && (state.Baseline.Revision == state.Head.Number || state.Head.Undoes != 0)
}

// goBack returns the writes that abandon the head's rollout, and a description of where they lead. If good soaks, they undo its upgrade
// too, provided that upgrade is set or the soak is over.
func goBack(state *records.ClusterState, good *records.Revision, upgrade bool, author, why string, now time.Time) (records.Decision, string, error) {
	baseline := state.Baseline
	if !good.Soaks() || (baseline.Soak.Running() && !upgrade) {
		undo := Undo(state, good, author, why, now)
		return records.Decision{Revision: undo}, describeUndo(undo, good), nil
	}
	old, err := WithoutUpgrade(good)
	if err != nil {
		return records.Decision{}, "", fmt.Errorf("returning to Kubernetes %s: %w", good.SoakFrom, err)
	}
	undo := Undo(state, old, author, why, now)
	undo.Note = fmt.Sprintf("rollback to Kubernetes %s: %s", good.SoakFrom, why)
	baseline.Soak.Over = true
	return records.Decision{Revision: undo, Baseline: &baseline},
		fmt.Sprintf("revision %d goes back to Kubernetes %s, and keeps the other settings of revision %d", undo.Number, good.SoakFrom, good.Number), nil
}

// endsSoak reports whether a step of a revision's Preview belongs to a second half that follows a soak.
func endsSoak(revision *records.Revision, step plan.Step) bool {
	if step.From.Emulate == 0 || step.To.Emulate != 0 || step.From.Version != step.To.Version {
		return false
	}
	if step.To.Version == revision.Config.Kubernetes.Version {
		return revision.Soaks()
	}
	return revision.Config.Rollout.Soak > 0
}

// outlineSoak describes the soak of a version for a plan.
func outlineSoak(state *records.ClusterState, revision *records.Revision, version config.Version) string {
	if soak := SoakStatus(state.Baseline, revision); soak != nil && soak.Version == version {
		return fmt.Sprintf("go on soaking Kubernetes %s until %s", version, soak.Until.UTC().Format(time.RFC3339))
	}
	return fmt.Sprintf("soak Kubernetes %s for %s, during which the upgrade can be undone", version, revision.Config.Rollout.Soak)
}
