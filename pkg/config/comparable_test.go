package config_test

import "github.com/skeg-project/skeg/pkg/config"

// Released programs may compare these types with ==. This compiles only while they can, because a map's key must be comparable.
// A list in one of them must be a *config.List.
var _ map[struct {
	_ config.Balancer
	_ config.Certificates
	_ config.ComponentName
	_ config.Digest
	_ config.Drain
	_ config.Duration
	_ config.Executor
	_ config.FailurePolicy
	_ config.Kind
	_ config.Kubernetes
	_ config.Metrics
	_ config.Role
	_ config.Rollout
	_ config.Snapshots
	_ config.Subnet
	_ config.Taint
	_ config.Target
	_ config.Version
	_ config.Volume
}]bool
