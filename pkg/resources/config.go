package resources

import (
	"github.com/cosi-project/runtime/pkg/resource/meta"

	"github.com/skeg-project/skeg/pkg/config"
)

// ClusterConfig is the newest Cluster document that the node knows. Its ID is Current.
type ClusterConfig = Resource[ClusterConfigSpec]

// ClusterConfigSpec is the spec of a ClusterConfig.
type ClusterConfigSpec struct {
	Revision int64          `json:"revision"`
	Config   config.Cluster `json:"config"`
}

// ResourceDefinition implements Spec.
func (ClusterConfigSpec) ResourceDefinition() meta.ResourceDefinitionSpec {
	return define("ClusterConfigs", NamespaceConfig, "Revision")
}

// NodeConfig is the node's own document. Its ID is Current.
type NodeConfig = Resource[NodeConfigSpec]

// NodeConfigSpec is the spec of a NodeConfig.
type NodeConfigSpec struct {
	// Revision counts the changes to this node's document.
	Revision int64       `json:"revision"`
	Config   config.Node `json:"config"`
}

// ResourceDefinition implements Spec.
func (NodeConfigSpec) ResourceDefinition() meta.ResourceDefinitionSpec {
	return define("NodeConfigs", NamespaceConfig, "Revision")
}
