package change

import (
	"context"
	"slices"

	"github.com/skeg-project/skeg/internal/addons/source"
	"github.com/skeg-project/skeg/internal/model/records"
)

const binariesSkipped = "preflight did not check flags and feature gates, or that the version's binaries can be fetched: " +
	"that runs programs on the node, so it happens when an admin makes the change"

// Restricted returns a Drafter for a caller who may neither change the node nor read secrets. It reads add-ons with loader. Its
// preflight fetches and runs no binary, and quotes nothing from the API server's flags and files.
//
// vet can refuse a revision once the digests are set, before any add-on is read or patched.
func (d *Drafter) Restricted(loader *source.Loader, vet func(context.Context, *records.Revision) error) *Drafter {
	return &Drafter{
		Store: d.Store, Loader: loader, CA: d.CA, Adapt: d.Adapt, LocalVersions: d.LocalVersions, EtcdVersions: d.EtcdVersions,
		APIServer: d.APIServer, APIUsage: d.APIUsage, Kubernetes: d.Kubernetes, Nodes: d.Nodes, Unreadable: d.Unreadable, vet: vet,
	}
}

func (d *Drafter) restricted() bool { return d.vet != nil }

// skipsBinaries reports whether the checks that need a binary are left out, and warns if they are.
func (d *Drafter) skipsBinaries(r *report) bool {
	if d.restricted() && !slices.Contains(r.warnings, binariesSkipped) {
		r.warnings = append(r.warnings, binariesSkipped)
	}
	return d.restricted()
}

// quote returns text from a stored flag or file, if the caller may read it.
func (d *Drafter) quote(text string) string {
	if d.restricted() {
		return "(for admins only)"
	}
	return text
}
