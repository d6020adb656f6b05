package rollout

import (
	"github.com/skeg-project/skeg/internal/model/component"
	"github.com/skeg-project/skeg/internal/model/records"
	"github.com/skeg-project/skeg/pkg/config"
)

// Cordon describes a node that a rollout would cordon.
type Cordon struct {
	// Drain is set if the node's pods would be evicted too.
	Drain bool
	// Certain is false if the node is down, or reboots only if its operating system asks for that.
	Certain bool
}

// Cordons returns the nodes that the rollout of a revision would cordon, by name.
func Cordons(state *records.ClusterState, revision *records.Revision) map[string]Cordon {
	cordons := map[string]Cordon{}
	for _, step := range Preview(state, Survey{}, revision) {
		disturbs := step.Component == config.ComponentKubelet || step.Component == component.Machine
		if disturbs && state.Reports[step.Node].Components[config.ComponentKubelet].Healthy {
			cordons[step.Node] = Cordon{
				Drain:   revision.Config.Rollout.Drain.Enabled && !onlyKubelet(state, step.Node),
				Certain: cordons[step.Node].Certain || state.Online[step.Node] && !step.IfRequired,
			}
		}
	}
	return cordons
}
