package component

import (
	"cmp"

	"github.com/skeg-project/skeg/internal/model/versions"
	"github.com/skeg-project/skeg/pkg/config"
)

// Release is the version that a component runs. It is zero for the balancer.
type Release struct {
	// Version is Kubernetes'. etcd has Etcd instead.
	Version config.Version `json:"version,omitzero"`
	// Emulate, if set, is the older minor that the binary behaves as (--emulated-version).
	Emulate versions.Minor `json:"emulate,omitempty"`
	Etcd    versions.Etcd  `json:"etcd,omitzero"`
}

// Effective returns the minor that counts for storage formats and version skew: the emulated one, if there is one.
func (r Release) Effective() versions.Minor { return cmp.Or(r.Emulate, versions.MinorOf(r.Version)) }

func (r Release) String() string {
	if r.Emulate != 0 {
		return r.Version.String() + " emulating " + r.Emulate.String()
	}
	return r.Version.String()
}

// Shape summarises a component's version and settings. An instance needs a restart only if its shape differs from the wanted one.
type Shape struct {
	Release
	// Inputs is a hash of all other settings.
	Inputs string `json:"inputs"`
	// Keys is the last revision in which a rotation needed the component to read its keys again.
	Keys int64 `json:"keys,omitempty"`
}
