package resources_test

import "github.com/skeg-project/skeg/pkg/resources"

// Released programs may compare these types with ==. This compiles only while they can, because a map's key must be comparable.
var _ map[struct {
	_ resources.MemberState
	_ resources.ObjectRef
	_ resources.ObjectResult
	_ resources.ObjectStatus
	_ resources.Phase
	_ resources.SecretSpec
	_ resources.ServiceSpec
	_ resources.Step
	_ resources.StepState
}]bool
