package change

import (
	"context"
	"fmt"
	"sync"
	"time"

	"github.com/skeg-project/skeg/internal/cluster/apiusage"
	"github.com/skeg-project/skeg/internal/cluster/preflight"
	"github.com/skeg-project/skeg/internal/model/records"
	"github.com/skeg-project/skeg/internal/model/versions"
)

// checkRequestedAPIs asks each control-plane daemon for its record, and brings that up to date with a sample of the node's API
// server. Either is of use without the other.
func (d *Drafter) checkRequestedAPIs(ctx context.Context, r *report, state *records.ClusterState, target versions.Minor) {
	members := state.ControlPlane()
	answers := make([]struct {
		record               apiusage.Record
		sample               apiusage.Sample
		recordErr, sampleErr error
	}, len(members))
	var asking sync.WaitGroup
	for i, member := range members {
		asking.Go(func() {
			a := &answers[i]
			a.record, a.recordErr = d.APIUsage(ctx, member.Address)
			a.sample, a.sampleErr = apiusage.Take(ctx, d.APIServer(member.Address))
		})
	}
	asking.Wait()

	known := map[string]apiusage.Record{}
	for i, a := range answers {
		node := members[i].Name
		if a.recordErr != nil {
			r.warnings = append(r.warnings, fmt.Sprintf("skegd on %s could not say which removed APIs clients requested earlier: %v", node, a.recordErr))
		}
		if a.sampleErr != nil {
			r.warnings = append(r.warnings, fmt.Sprintf("the API server on %s could not say which removed APIs clients request: %v", node, a.sampleErr))
			a.record = a.record.Stopped()
		} else {
			a.record = a.record.With(a.sample)
			r.add("", preflight.StoredResources(a.sample.Stored, target))
		}
		if !a.record.Since.IsZero() {
			known[node] = a.record
		}
	}
	now := time.Now()
	d.weigh(r, preflight.RequestedAPIs(known, target, now), true)
	if horizon := preflight.Horizon(known, now); horizon != "" {
		r.warnings = append(r.warnings, horizon)
	}
}
