package change

import (
	"context"
	"fmt"

	"github.com/skeg-project/skeg/internal/model/records"
	"github.com/skeg-project/skeg/internal/model/versions"
)

// Rewrite stores Kubernetes' objects again in their current version, as an upgrade does at its end.
type Rewrite struct{}

func (Rewrite) edit(_ context.Context, _ *Drafter, state *records.ClusterState, next *records.Revision) error {
	if state.Head.Soaks() {
		return refuse("the upgrade to %s can still be undone, and will end with a rewrite of its own", state.Head.Config.Kubernetes.Version)
	}
	next.Rewrite, next.Note = next.Number, "rewrite stored objects"
	return nil
}

// checkStoredVersions refuses an upgrade whose first minor could not read a stored object. Each later minor is preceded by a
// rewrite, and the rollout judges what that leaves.
func (d *Drafter) checkStoredVersions(ctx context.Context, r *report, state *records.ClusterState) {
	first := versions.MinorOf(state.Baseline.Version) + 1
	if first <= state.MinorFloor {
		return
	}
	ctx, cancel := context.WithTimeout(ctx, listTimeout)
	defer cancel()
	findings, err := d.Unreadable(ctx, &state.Head.Config, first)
	if r.add("", findings); err != nil {
		r.warnings = append(r.warnings, fmt.Sprintf("the versions of the stored objects were not checked: %s", d.quote(err.Error())))
	}
}
