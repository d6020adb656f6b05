package resources

import (
	"github.com/cosi-project/runtime/pkg/resource/meta"
	"github.com/cosi-project/runtime/pkg/resource/protobuf"
)

var definitions = []meta.ResourceDefinitionProvider{
	register[ClusterConfigSpec](),
	register[NodeConfigSpec](),
	register[SecretSpec](),
	register[CertificateSpec](),
	register[StaticPodSpec](),
	register[ServiceSpec](),
	register[ManifestSpec](),
	register[ManifestStatusSpec](),
	register[MemberSpec](),
	register[RolloutSpec](),
}

// register lets COSI's own client decode a type.
func register[S Spec]() meta.ResourceDefinitionProvider {
	var resource Resource[S]
	if err := protobuf.RegisterResource(resource.ResourceDefinition().Type, &resource); err != nil {
		panic(err)
	}
	return &resource
}

// Definitions describes every type in this package.
func Definitions() []meta.ResourceDefinitionSpec {
	all := make([]meta.ResourceDefinitionSpec, len(definitions))
	for i, provider := range definitions {
		all[i] = provider.ResourceDefinition()
	}
	return all
}
