package server

import (
	"testing"

	"github.com/stretchr/testify/assert"

	skegv1 "github.com/skeg-project/skeg/api/skeg/v1"
	"github.com/skeg-project/skeg/internal/addons/source"
	"github.com/skeg-project/skeg/internal/model/records"
	"github.com/skeg-project/skeg/pkg/config"
	"github.com/skeg-project/skeg/pkg/resources"
)

const (
	undecided = skegv1.Outcome_OUTCOME_UNSPECIFIED
	converged = skegv1.Outcome_OUTCOME_CONVERGED
	failed    = skegv1.Outcome_OUTCOME_FAILED
)

func stateWith(head int64, rollouts map[int64]resources.RolloutSpec) *records.ClusterState {
	state := records.NewClusterState()
	state.Head = &records.Revision{Summary: records.Summary{Number: head}}
	for number, r := range rollouts {
		r.Revision = number
		state.Rollouts[number] = r
	}
	return state
}

func TestProgressFollowsARevisionToItsEnd(t *testing.T) {
	type rollouts = map[int64]resources.RolloutSpec
	var (
		failure    = &resources.Failure{Reason: "exits", Log: []string{"last line"}}
		rolling    = resources.RolloutSpec{Phase: resources.PhaseRolling}
		complete   = resources.RolloutSpec{Phase: resources.PhaseComplete}
		continued  = resources.RolloutSpec{Phase: resources.PhaseComplete, Continues: true}
		superseded = resources.RolloutSpec{Phase: resources.PhaseSuperseded}
		rolledBack = resources.RolloutSpec{Phase: resources.PhaseRolledBack, Failure: failure}
		behind     = resources.RolloutSpec{Phase: resources.PhaseWaiting, Behind: []string{"n3"}}
	)
	// Revision 2 is awaited, and the head is 4.
	for name, test := range map[string]struct {
		rollouts rollouts
		tolerate bool
		revision int64
		outcome  skegv1.Outcome
	}{
		"not taken up":                {rollouts{1: complete}, false, 4, undecided},
		"complete before later ones":  {rollouts{2: complete, 3: rolledBack, 4: rolling}, false, 2, converged},
		"replaced before it was seen": {rollouts{1: complete, 4: complete}, false, 4, converged},
		"superseded, still rolling":   {rollouts{2: superseded, 3: superseded, 4: rolling}, false, 4, undecided},
		"superseded, complete":        {rollouts{2: superseded, 4: complete}, false, 4, converged},
		"between two minors":          {rollouts{2: continued, 3: continued}, false, 4, undecided},
		"through all minors":          {rollouts{2: continued, 3: continued, 4: complete}, false, 4, converged},
		"rolling back":                {rollouts{2: rolledBack, 4: rolling}, false, 4, undecided},
		"rolled back":                 {rollouts{2: rolledBack, 3: superseded, 4: complete}, false, 4, failed},
		"a later minor rolled back":   {rollouts{2: continued, 3: rolledBack, 4: complete}, false, 4, failed},
		"its successor rolled back":   {rollouts{2: superseded, 3: rolledBack, 4: complete}, false, 4, failed},
		"failed":                      {rollouts{2: {Phase: resources.PhaseFailed, Failure: failure}}, false, 2, failed},
		"paused by a failure":         {rollouts{2: {Phase: resources.PhasePaused, Failure: failure}}, false, 2, failed},
		"paused by a person":          {rollouts{2: {Phase: resources.PhasePaused}}, false, 2, undecided},
		"a node is down":              {rollouts{4: behind}, false, 4, undecided},
		"a node may be down":          {rollouts{4: behind}, true, 4, converged},
	} {
		t.Run(name, func(t *testing.T) {
			progress := progressOf(stateWith(4, test.rollouts), &skegv1.AwaitRequest{Revision: 2, TolerateDownNodes: test.tolerate})
			assert.Equal(t, test.revision, progress.GetRevision())
			assert.Equal(t, test.outcome, progress.GetOutcome())
			if test.outcome == failed {
				assert.Equal(t, failure.Log, progress.GetFailure().GetLog())
			}
		})
	}
}

func TestProgressWaitsUntilEveryObjectOfTheNewContentsHasBeenTried(t *testing.T) {
	state := stateWith(1, map[int64]resources.RolloutSpec{1: {Phase: resources.PhaseComplete}})
	state.Head.Config.Addons = []config.Addon{{Name: "app", Enabled: true, Inline: "text"}}
	inputs := source.Sources(&state.Head.Config, nil)["app"].Inputs
	with := func(name string, status resources.ManifestStatusSpec) *skegv1.Progress {
		state.Statuses[name] = status
		return progressOf(state, &skegv1.AwaitRequest{Revision: 1, Addons: []string{name}})
	}
	assert.Equal(t, undecided, with("app", resources.ManifestStatusSpec{Inputs: "older", Applied: 1}).GetOutcome())
	assert.Equal(t, undecided, with("app", resources.ManifestStatusSpec{Inputs: inputs, Pending: 1}).GetOutcome())
	assert.Equal(t, converged, with("app", resources.ManifestStatusSpec{Inputs: inputs, Applied: 1}).GetOutcome(), "readiness is not awaited")
	assert.Equal(t, undecided, with("removed", resources.ManifestStatusSpec{Pending: 1}).GetOutcome())
	assert.Equal(t, converged, with("removed", resources.ManifestStatusSpec{}).GetOutcome())

	refused := with("app", resources.ManifestStatusSpec{Inputs: inputs, Failed: 1, Objects: []resources.ObjectStatus{{
		ObjectRef: resources.ObjectRef{Kind: "Service", Name: "a", File: "a.yaml", Line: 7}, Result: resources.ObjectFailed, Reason: "no ports",
	}}})
	assert.Equal(t, failed, refused.GetOutcome())
	assert.Equal(t, []string{"a.yaml:7: Service a: no ports"}, refused.GetAddons()[0].GetProblems())

	state.Head.Number = 2
	state.Rollouts[1], state.Rollouts[2] = resources.RolloutSpec{Revision: 1, Phase: resources.PhaseRolledBack}, resources.RolloutSpec{Revision: 2, Phase: resources.PhaseComplete}
	unrestored := with("app", state.Statuses["app"])
	assert.Contains(t, unrestored.GetMessage(), "could not be restored")
	assert.Equal(t, refused.GetAddons()[0].GetProblems(), unrestored.GetAddons()[0].GetProblems())
	assert.Equal(t, undecided, with("app", resources.ManifestStatusSpec{Inputs: "of the undone revision"}).GetOutcome())
}

func TestOnlyAnUpgradeWaitsThroughItsSoak(t *testing.T) {
	type rollouts = map[int64]resources.RolloutSpec
	in := func(phase resources.Phase, rolledOut int64) resources.RolloutSpec {
		return resources.RolloutSpec{Phase: phase, Soak: &resources.Soak{RolledOut: rolledOut}}
	}
	const waiting, superseded, rolledBack = resources.PhaseWaiting, resources.PhaseSuperseded, resources.PhaseRolledBack
	complete, behind := resources.RolloutSpec{Phase: resources.PhaseComplete}, in(waiting, 3)
	behind.Behind = []string{"w1"}
	// Revision 2 is the upgrade, and revision 3 is a change made during its soak.
	for name, test := range map[string]struct {
		rollouts        rollouts
		upgrade, change skegv1.Outcome
	}{
		"the change is rolling":       {rollouts{2: in(superseded, 2), 3: in(resources.PhaseRolling, 2)}, undecided, undecided},
		"the change is in force":      {rollouts{2: in(superseded, 2), 3: in(waiting, 3)}, undecided, converged},
		"a worker is behind":          {rollouts{2: in(superseded, 2), 3: behind}, undecided, converged},
		"the change was rolled back":  {rollouts{2: in(superseded, 2), 3: in(rolledBack, 2), 4: in(waiting, 4)}, undecided, failed},
		"and the upgrade has ended":   {rollouts{2: in(superseded, 2), 3: in(rolledBack, 2), 4: {Phase: resources.PhaseComplete, Continues: true}, 5: complete}, converged, failed},
		"a later change failed":       {rollouts{2: in(superseded, 2), 3: in(superseded, 3), 4: in(rolledBack, 3), 5: in(waiting, 5)}, undecided, converged},
		"the upgrade was rolled back": {rollouts{2: in(superseded, 2), 3: in(superseded, 3), 4: {Phase: rolledBack}, 5: complete}, failed, converged},
	} {
		state := stateWith(int64(1+len(test.rollouts)), test.rollouts)
		assert.Equal(t, test.upgrade, progressOf(state, &skegv1.AwaitRequest{Revision: 2, TolerateDownNodes: true}).GetOutcome(), name)
		assert.Equal(t, test.change, progressOf(state, &skegv1.AwaitRequest{Revision: 3, TolerateDownNodes: true, TolerateSoak: true}).GetOutcome(), name)
	}
}
