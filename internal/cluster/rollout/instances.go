// Package rollout holds the leader's logic: it computes the next writes from the cluster's state. It touches nothing.
//
// It keeps no state of its own and is level-triggered, so any node can take over as the leader at any moment.
package rollout

import (
	"github.com/skeg-project/skeg/internal/cluster/plan"
	"github.com/skeg-project/skeg/internal/model/component"
	"github.com/skeg-project/skeg/internal/model/records"
	"github.com/skeg-project/skeg/pkg/config"
)

// Survey has the results of probing the components directly. A dead node's report looks current until its lease expires, so the
// leader restarts nothing on the strength of reports alone.
type Survey struct {
	// Unready has the instances whose readiness probe failed.
	Unready map[records.Slot]bool
	// EtcdLeader is the name of the node whose etcd member leads.
	EtcdLeader string
	// EtcdVersions has the release that each member of etcd runs, by name. It is zero for a member that is not healthy. The map is nil
	// only if the members have not been asked.
	EtcdVersions map[string]config.Version
	// Leading has the instances of the controller manager and the scheduler that say that they hold their Lease.
	Leading map[records.Slot]bool
	// Unattended has the instances of the controller manager and the scheduler that still run while their node's daemon is down.
	Unattended map[records.Slot]bool
}

// Instances returns the control-plane components of the nodes that vote in etcd.
func Instances(state *records.ClusterState, survey Survey) []plan.Instance {
	var instances []plan.Instance
	for _, member := range state.ControlPlane() {
		if !member.Voter {
			continue
		}
		online := state.Online[member.Name] && !survey.dead(member.Name, state.Reports[member.Name])
		for _, name := range component.ControlPlane {
			slot := records.Slot{Node: member.Name, Component: name}
			instance := instanceAt(state, slot, online)
			instance.Healthy = instance.Healthy && !survey.Unready[slot]
			instance.Busy = instance.Busy || rebooting(state.NodeUpdates[member.Name])
			instance.Leader = survey.Leading[slot] || (name == config.ComponentEtcd && member.Name == survey.EtcdLeader)
			instances = append(instances, instance)
		}
	}
	return instances
}

// NodeInstances returns the instances outside the control plane: the kubelets, and the balancers of workers.
func NodeInstances(state *records.ClusterState) []plan.Instance {
	var instances []plan.Instance
	for _, member := range state.SortedMembers() {
		if !state.Joined(member) {
			continue
		}
		for _, name := range member.Components() {
			if member.Worker() || name == config.ComponentKubelet {
				instance := instanceAt(state, records.Slot{Node: member.Name, Component: name}, state.Online[member.Name])
				instance.Worker, instance.Pool = member.Worker(), member.Pool
				instances = append(instances, instance)
			}
		}
	}
	return instances
}

func instanceAt(state *records.ClusterState, slot records.Slot, online bool) plan.Instance {
	status := state.Reports[slot.Node].Components[slot.Component]
	instance := plan.Instance{
		Node: slot.Node, Component: slot.Component, Shape: status.Shape, Online: online,
		Healthy: status.Healthy, Crashing: status.Crashing, Busy: status.Probation,
	}
	if grant, ok := state.Grants[slot]; ok && grant.Serial != status.Grant {
		instance.Busy, instance.Shape = true, grant.Settings.Shape()
	}
	if instance.Busy && !online {
		instance.Shape.Inputs = "unknown" // it may come back with the old settings or the new
	}
	instance.Claimed = state.Holders[records.ClaimLock(slot)] != ""
	instance.Busy = instance.Busy || instance.Claimed
	return instance
}

// Remaining returns every step that the rollout of the head revision has still to take.
func Remaining(state *records.ClusterState) []plan.Step {
	target := Target(state, state.Head)
	return append(plan.Steps(Instances(state, Survey{}), target), nodeSteps(state, state.Head, NodeInstances(state), target)...)
}

// dead reports whether every component that can be probed on a node has failed its probe.
func (s Survey) dead(node string, report records.Report) bool {
	for _, name := range component.ControlPlane {
		if name != config.ComponentBalancer && !report.Components[name].Loopback && !s.Unready[records.Slot{Node: node, Component: name}] {
			return false
		}
	}
	return true
}

// Target returns what a revision wants of the instances.
func Target(state *records.ClusterState, revision *records.Revision) plan.Target {
	target := plan.Target{Shapes: map[config.ComponentName]component.Shape{}, Floor: state.MinorFloor, Emulate: revision.Config.Rollout.Emulate}
	for _, name := range component.All {
		target.Shapes[name] = revision.Settings(name).Shape()
	}
	target.EtcdFloor = EtcdFloor(state)
	target.Kubelets = map[string]component.Shape{}
	for _, pool := range revision.Config.Pools {
		target.Kubelets[pool.Name] = revision.ForPool(pool.Name).Settings(config.ComponentKubelet).Shape()
	}
	return target
}
