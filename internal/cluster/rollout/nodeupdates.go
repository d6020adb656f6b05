package rollout

import (
	"github.com/skeg-project/skeg/internal/cluster/plan"
	"github.com/skeg-project/skeg/internal/model/records"
	"github.com/skeg-project/skeg/pkg/config"
	"github.com/skeg-project/skeg/pkg/resources"
)

// A node update replaces a node's kubelet, or a worker's balancer.
//
//   - Done: the leader cordons and drains the Node, writes a grant, and uncordons the Node at the end.
//   - Proven: the new instance passes its probation, the kubelet renews its Lease, and a Node that was Ready is Ready again.
//   - Undone: a node whose probation fails returns to its last good settings. A rollback updates the nodes that passed once more.

func (d *decider) nextStage(node string, update records.NodeUpdate, result Result, ended bool) records.NodeUpdate {
	slot := records.Slot{Node: node, Component: update.Component}
	status := d.state.Reports[node].Components[update.Component]
	switch {
	case update.Stage == records.StageDraining && d.givenUp(update):
		update.Stage = records.StageReleasing
	case update.Stage == records.StageReplacing:
		if status.Grant != d.state.Grants[slot].Serial || status.Probation {
			break
		}
		update.Stage, update.Replaced = records.StageReleasing, status.Failure == nil
		if status.Failure != nil {
			d.failNodeUpdate(update, status.Failure)
		} else if update.WasReady {
			update.Stage = records.StageVerifying
		}
	case !ended:
	case result.Err != nil:
		d.failNodeUpdate(update, &resources.Failure{Node: node, Component: update.Component, Reason: result.Err.Error()})
		update.Stage, update.Replaced = records.StageReleasing, false
	case update.Stage == records.StageDraining:
		d.allow(node, d.settingsOf(node, update.Component), "")
		update.Stage, update.WasReady = records.StageReplacing, result.WasReady
	default:
		update.Stage = records.StageReleasing
	}
	return update
}

func (d *decider) beginNodeUpdate(step plan.Step) records.NodeUpdate {
	update := records.NodeUpdate{Revision: d.head.Number, Component: step.Component, Stage: records.StageDraining, Change: step.Change(), Began: d.facts.Now}
	// Skip the drain for a balancer, whose restart disturbs no pod, and for a broken kubelet, which would stop no evicted pod.
	// A kubelet that only reloads its keys takes up its pods again.
	if step.OnlyKeys() {
		update.WasReady = d.facts.Conditions[step.Node].Ready
	}
	if step.OnlyKeys() || step.Component != config.ComponentKubelet || !d.state.Reports[step.Node].Components[step.Component].Healthy {
		update.Stage = records.StageReplacing
		d.allow(step.Node, d.settingsOf(step.Node, step.Component), "")
	}
	d.putNodeUpdate(step.Node, &update)
	return update
}
