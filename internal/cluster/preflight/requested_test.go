package preflight_test

import (
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/skeg-project/skeg/internal/cluster/apiusage"
	"github.com/skeg-project/skeg/internal/cluster/preflight"
)

func TestOnlyARecentRequestToARunningAPIServerIsCertain(t *testing.T) {
	now := time.Date(2026, 3, 20, 12, 0, 0, 0, time.UTC)
	use := func(resource string, daysAgo int, requests int64) apiusage.Use {
		before := now.AddDate(0, 0, -daysAgo)
		return apiusage.Use{
			API: apiusage.API{Group: "g", Version: "v1beta1", Resource: resource}, RemovedIn: 34,
			After: before.Add(-5 * time.Minute), Before: before, Requests: requests,
		}
	}
	records := map[string]apiusage.Record{
		"n1": {Since: now.AddDate(-1, 0, 0), Uses: []apiusage.Use{use("live", 3, 1), use("old", 9, 1), use("forgotten", 36, 1)}},
		"n2": {Since: now.AddDate(0, 0, -2), Uses: []apiusage.Use{use("live", 1, 0), use("restarted", 1, 0)}},
	}
	assert.Empty(t, preflight.RequestedAPIs(records, 33, now))
	risks, certain := preflight.RequestedAPIs(records, 34, now), map[string]bool{}
	for _, risk := range risks {
		certain[risk.Subject] = risk.Certain
	}
	require.Equal(t, map[string]bool{"g/v1beta1 live": true, "g/v1beta1 old": false, "g/v1beta1 restarted": false}, certain)
	assert.Regexp(t, `between 2026-03-19 11:55 UTC and 2026-03-19 12:00 UTC, on n2: .* k8s.io/removed-release=1.34\)$`, risks[0].Message)
	assert.Contains(t, preflight.Horizon(records, now), "since 2026-02-13 12:00 UTC on n1, and since 2026-03-18 12:00 UTC on n2")
}

func TestStoredObjectsOfARemovedResourceAreFound(t *testing.T) {
	stored := map[string]int64{"pods": 9, "podschedulingcontexts.resource.k8s.io": 2, "resourceclasses.resource.k8s.io": 0}
	assertFindings(t, preflight.StoredResources(stored, 31))
	assertFindings(t, preflight.StoredResources(stored, 32), `^podschedulingcontexts.resource.k8s.io: .* stores 2 `)
}
