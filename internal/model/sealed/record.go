// Package sealed adapts a cluster's configuration to a sealed copy, which has one node and can reach nothing. Whatever it sets
// aside, it records as an omission. It is pure.
package sealed

import (
	"net/netip"
	"slices"

	"github.com/skeg-project/skeg/internal/model/versions"
	"github.com/skeg-project/skeg/pkg/config"
)

// Code says what kind of thing a copy cannot rehearse.
type Code string

// The codes.
const (
	CodeNodes             Code = "Nodes"
	CodeSetting           Code = "Setting"
	CodeNodeFile          Code = "NodeFile"
	CodeKMS               Code = "KMS"
	CodeRollout           Code = "UnfinishedRollout"
	CodeAdmissionWebhook  Code = "AdmissionWebhook"
	CodeConversionWebhook Code = "ConversionWebhook"
	CodeAggregatedAPI     Code = "AggregatedAPI"
	CodeAddon             Code = "Addon"
)

// Omission is one thing that a copy does not rehearse.
type Omission struct {
	Code   Code   `json:"code"`
	Name   string `json:"name"`
	Reason string `json:"reason"`
}

// Omissions has each omission once.
type Omissions []Omission

// Add adds an omission, unless the list has it already.
func (o *Omissions) Add(code Code, name, reason string) {
	if omission := (Omission{code, name, reason}); !slices.Contains(*o, omission) {
		*o = append(*o, omission)
	}
}

// Record marks a node as a sealed copy, and tells skegctl about it. It is deleted with the copy, so no other release reads it.
type Record struct {
	Address netip.Addr `json:"address"`
	// Version is the Kubernetes version at which the copy starts.
	Version config.Version `json:"version"`
	// Etcd is the etcd on which it starts.
	Etcd versions.Etcd `json:"etcd"`
	// Prefix begins the keys of Kubernetes' objects in etcd.
	Prefix string `json:"prefix"`
	// MissingFiles are the files that the restored configuration names, and that only the original's nodes have.
	MissingFiles []string `json:"missingFiles"`
	// Withheld counts the objects that were left out, because a KMS has encrypted them.
	Withheld  int       `json:"withheld"`
	Omissions Omissions `json:"omissions"`
}
