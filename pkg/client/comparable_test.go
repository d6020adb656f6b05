package client_test

import (
	"github.com/skeg-project/skeg/pkg/client"
	"github.com/skeg-project/skeg/pkg/resources"
)

// Released programs may compare these types with ==. This compiles only while they can, because a map's key must be comparable.
var _ map[struct {
	_ client.Client
	_ client.Event[resources.MemberSpec]
	_ client.EventType
	_ client.RawEvent
	_ client.Selector
}]bool
