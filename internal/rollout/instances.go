// Package rollout is the leader's reasoning: from a view of the cluster to the next writes. It is pure.
//
// It keeps no state of its own and reasons from levels, not events, so any node can take over at any moment.
package rollout

import (
	"github.com/skeg-project/skeg/internal/plan"
	"github.com/skeg-project/skeg/internal/store"
	"github.com/skeg-project/skeg/pkg/config"
)

// Survey is what the components say when they are asked directly. A dead node's report looks current
// until its lease expires, so nothing is restarted on the strength of reports alone.
type Survey struct {
	// Unready has the instances that did not say that they are ready.
	Unready map[store.Slot]bool
	// EtcdLeader is a node's name.
	EtcdLeader string
}

// Instances returns what runs on the nodes that vote.
func Instances(view *store.View, survey Survey) []plan.Instance {
	var instances []plan.Instance
	for _, member := range view.SortedMembers() {
		if !member.Voter {
			continue
		}
		report := view.Reports[member.Name]
		online := view.Online[member.Name] && !survey.dead(member.Name)
		for _, name := range plan.Components {
			slot := store.Slot{Node: member.Name, Component: name}
			state := report.Components[name]
			instance := plan.Instance{
				Node: member.Name, Component: name, Shape: state.Shape, Online: online,
				Healthy: state.Healthy && !survey.Unready[slot], Crashing: state.Crashing, Busy: state.Probation,
				Leader: name == config.ComponentEtcd && member.Name == survey.EtcdLeader,
			}
			if grant, ok := view.Grants[slot]; ok && grant.Serial != state.Grant {
				instance.Busy, instance.Shape = true, grant.Settings.Shape()
			}
			if instance.Busy && !online {
				instance.Shape.Inputs = "unknown" // it may come back with the old settings or the new
			}
			instance.Busy = instance.Busy || view.Holders[store.Restarting(slot)] != ""
			instances = append(instances, instance)
		}
	}
	return instances
}

// dead reports whether nothing on a node answers.
func (s Survey) dead(node string) bool {
	for _, name := range plan.Components {
		if name != config.ComponentBalancer && !s.Unready[store.Slot{Node: node, Component: name}] {
			return false
		}
	}
	return true
}

// Target returns what a revision wants of the instances.
func Target(view *store.View, revision *store.Revision) plan.Target {
	target := plan.Target{Shapes: map[config.ComponentName]plan.Shape{}, Floor: view.Floor, Emulate: revision.Config.Rollout.Emulate}
	for _, name := range plan.Components {
		target.Shapes[name] = revision.Settings(name).Shape()
	}
	return target
}
