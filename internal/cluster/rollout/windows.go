package rollout

import (
	"fmt"
	"time"

	"github.com/skeg-project/skeg/internal/cluster/plan"
	"github.com/skeg-project/skeg/internal/model/records"
	"github.com/skeg-project/skeg/internal/model/window"
	"github.com/skeg-project/skeg/pkg/resources"
)

// closedWindow returns the hold of a revision's disruptive steps if no maintenance window is open, and otherwise the zero hold.
func closedWindow(revision *records.Revision, now time.Time) hold {
	wait := hold{reason: plan.Reason{Code: resources.ReasonWindowClosed}}
	switch opens, err := window.Next(revision.Config.Rollout.Windows.Items(), now); {
	case err != nil: // the daemon that accepted the revision knew a newer time zone
		wait.reason.Text = fmt.Sprintf("the leader cannot tell when a maintenance window opens (%v)", err)
	case opens.After(now):
		wait.Until, wait.reason.Text = opens.UTC(), "the next maintenance window opens on "+opens.Format("Mon 2006-01-02 at 15:04 MST")
	default:
		return hold{}
	}
	return wait
}

// urgent reports whether a step waits for no window and no check. A rollback never waits. Neither do new settings for a component
// that is down, because they disrupt nothing and may be the fix.
func (d *decider) urgent(step plan.Step) bool {
	status, reported := d.state.Reports[step.Node].Components[step.Component]
	repairs := reported && !status.Healthy && d.state.Online[step.Node] && !step.ChangesRelease()
	rollsBack := d.state.Baseline.Revision != d.head.Number && d.head.Undoes != 0 && kindOf(d.state, step.Node, step.Component) == resources.StepRestart
	turnsBack := step.OnlyKeys() && d.head.Rotation.Active() && d.head.Rotation.Aborted // only its first phase is an undoing revision
	return repairs || rollsBack || turnsBack || d.undoes(step) || d.reverts(step)
}

// awaitWindow returns the hold that keeps a step from beginning outside the maintenance windows. A restart for new keys does not wait.
func (d *decider) awaitWindow(step plan.Step) hold {
	if d.closed == nil {
		d.closed = new(closedWindow(d.head, d.facts.Now))
		d.closed.reason.Text += orProceed
	}
	if !d.closed.reason.Exists() || d.urgent(step) || step.OnlyKeys() || d.waived("") {
		return hold{}
	}
	return *d.closed
}

// awaitingWindow makes the rollout hold if a step may not begin now, and reports whether it has to.
func (d *decider) awaitingWindow(step plan.Step) bool {
	wait := d.awaitWindow(step)
	if wait.reason.Exists() {
		d.hold(wait)
	}
	return wait.reason.Exists()
}
