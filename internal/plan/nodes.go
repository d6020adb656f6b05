package plan

import (
	"slices"

	"github.com/skeg-project/skeg/pkg/config"
)

// Everything lists all that any node runs.
var Everything = append(slices.Clone(Components), config.ComponentKubelet)

// On lists what runs on one node.
func On(role config.Role, kubelet bool) []config.ComponentName {
	switch {
	case role == config.RoleWorker:
		return []config.ComponentName{config.ComponentBalancer, config.ComponentKubelet}
	case kubelet:
		return Everything
	default:
		return Components
	}
}

// Of is On for a Node document.
func Of(node *config.Node) []config.ComponentName { return On(node.Role, node.RunsKubelet()) }

// NodeSteps returns the restarts of what is no part of the control plane: kubelets, and the balancers of workers.
// They come after all of Steps, since no kubelet may be newer than an API server. The instances are sorted by node.
func NodeSteps(instances []Instance, target Target) []Step {
	const broken, controlPlane, worker, offline = 0, 1, 2, 3
	var turns [offline + 1][]Step
	for _, i := range instances {
		to := target.Shapes[i.Component]
		turn := controlPlane
		switch {
		case i.Shape == to:
			continue
		case !i.Online:
			turn = offline
		case i.broken():
			turn = broken
		case i.Worker:
			turn = worker
		}
		turns[turn] = append(turns[turn], Step{Node: i.Node, Component: i.Component, From: i.Shape, To: to})
	}
	return slices.Concat(turns[:]...)
}
