// Package plan decides which components to restart, in what order, and whether the next restart is safe now. It touches nothing,
// so the preview of a change and the leader call the same functions.
package plan

import (
	"slices"

	"github.com/skeg-project/skeg/internal/model/component"
	"github.com/skeg-project/skeg/internal/model/versions"
	"github.com/skeg-project/skeg/pkg/config"
)

// Instance is one component on one node.
type Instance struct {
	Node      string
	Component config.ComponentName
	// Shape is what the instance runs or, if it is busy, what it is about to run.
	Shape component.Shape
	// Online is set if the instance's node is online. Otherwise the other fields are stale.
	Online  bool
	Healthy bool
	// Crashing means that the instance keeps exiting, so it is certainly down.
	Crashing bool
	// Busy means that the instance is being taken down. Claimed is set too if the cause is a store.Claim, such as for a
	// defragmentation, and not a rollout's step.
	Busy, Claimed bool
	// Leader marks etcd's leader, and an instance of the controller manager or the scheduler that holds its Lease.
	Leader bool
	// Worker is set if the instance's node is a worker. Pool is that worker's pool, if it has one.
	Worker bool
	Pool   string
}

// Target is the state that a plan leads to.
type Target struct {
	// Shapes has each component's final shape.
	Shapes map[config.ComponentName]component.Shape
	// Kubelets has the final shape of the kubelets of each pool.
	Kubelets map[string]component.Shape
	// Floor is the highest minor that any API server has been allowed to run as. No rollback goes below it.
	Floor versions.Minor
	// EtcdFloor is the highest minor of etcd that every member has been allowed to run.
	EtcdFloor versions.EtcdMinor
	// Emulate asks for a minor upgrade in two halves. In the first half, which can be undone, the new binaries emulate the old
	// minor. In the second half they stop emulating.
	Emulate bool
}

// ShapeOf returns an instance's final shape.
func (t Target) ShapeOf(i Instance) component.Shape {
	if shape, pooled := t.Kubelets[i.Pool]; pooled && i.Component == config.ComponentKubelet {
		return shape
	}
	return t.Shapes[i.Component]
}

// Step restarts one instance. If its component is component.Machine, it reboots the node.
type Step struct {
	Node      string
	Component config.ComponentName
	From, To  component.Shape
	// IfRequired marks a reboot that takes place only if the operating system asks for one.
	IfRequired bool
}

// ChangesRelease reports whether the step is part of an upgrade, or of its undoing.
func (s Step) ChangesRelease() bool { return s.From.Release != s.To.Release }

// UpgradesEtcd reports whether the step moves a member of etcd to a later minor.
func (s Step) UpgradesEtcd() bool { return s.To.Etcd.Minor() > s.From.Etcd.Minor() }

// ReloadKeys describes a step that is OnlyKeys.
const ReloadKeys = "reload keys"

// OnlyKeys reports whether the step is for a rotation, and changes no setting.
func (s Step) OnlyKeys() bool {
	return s.From.Keys != s.To.Keys && s.From.Inputs == s.To.Inputs && !s.ChangesRelease()
}

// Change describes the step for people.
func (s Step) Change() string {
	switch {
	case s.IfRequired:
		return "reboot if required"
	case s.Component == component.Machine:
		return "reboot"
	case s.From.Etcd != s.To.Etcd:
		return s.From.Etcd.String() + " to " + s.To.Etcd.String()
	case s.ChangesRelease():
		return s.From.String() + " to " + s.To.String()
	case s.OnlyKeys():
		return ReloadKeys
	default:
		return "new settings"
	}
}

// Steps returns the restarts that take the instances to the target, in order.
func Steps(instances []Instance, target Target) []Step {
	version := target.Shapes[config.ComponentAPIServer].Version
	ordered := inRestartOrder(instances, sequence(instances, version))
	inHalves := target.Emulate && target.Floor < versions.MinorOf(version) && versions.CanEmulate(version)
	var fixes, firstHalf, secondHalf []Step
	for _, i := range ordered {
		final := target.Shapes[i.Component]
		first := final // the shape after the first half
		if inHalves && !first.Version.IsZero() {
			first.Emulate = target.Floor
		}
		switch step := (Step{Node: i.Node, Component: i.Component, From: i.Shape, To: first}); {
		case i.Shape == first:
		case i.broken() && !step.ChangesRelease():
			// New settings may fix a broken instance, and the other steps would wait for that instance anyway.
			fixes = append(fixes, step)
		default:
			firstHalf = append(firstHalf, step)
		}
		if first != final {
			secondHalf = append(secondHalf, Step{Node: i.Node, Component: i.Component, From: first, To: final})
		}
	}
	return lastEtcdMemberLast(slices.Concat(fixes, firstHalf, secondHalf), target)
}

// lastEtcdMemberLast moves the step that ends the way back from a new minor of etcd behind all others. So their failure can still be
// rolled back, and they do not wait for the soak.
func lastEtcdMemberLast(steps []Step, target Target) []Step {
	for n, step := range slices.Backward(steps) {
		if step.UpgradesEtcd() && step.To.Etcd.Minor() > target.EtcdFloor {
			return append(slices.Delete(steps, n, n+1), step)
		}
	}
	return steps
}

func (i Instance) broken() bool { return i.Online && !i.Healthy && !i.Busy }
