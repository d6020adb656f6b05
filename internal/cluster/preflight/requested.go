package preflight

import (
	"fmt"
	"maps"
	"slices"
	"strings"
	"time"

	"github.com/skeg-project/skeg/internal/cluster/apiusage"
	"github.com/skeg-project/skeg/internal/model/versions"
)

// stillCalling is how recent a request must be to refuse an upgrade. It is long enough to catch a weekly job.
const stillCalling = 8 * 24 * time.Hour

// RequestedAPIs finds the APIs that target does not serve, and that clients have requested. records is by node.
//
// A request refuses the upgrade only if it is recent, and a running API server has counted it. So an operator who has updated
// the client can go on after a restart of the API servers, and is still told of the request.
func RequestedAPIs(records map[string]apiusage.Record, target versions.Minor, now time.Time) (risks []Risk) {
	type request struct {
		apiusage.Use
		node string
	}
	last, certain := map[string]request{}, map[string]bool{}
	for _, node := range slices.Sorted(maps.Keys(records)) {
		for _, use := range records[node].Uses {
			api, age := use.API.String(), now.Sub(use.Before)
			if use.RemovedIn > target || age >= apiusage.Retention {
				continue
			}
			if use.Before.After(last[api].Before) {
				last[api] = request{use, node}
			}
			certain[api] = certain[api] || use.Requests > 0 && age < stillCalling
		}
	}
	for _, api := range slices.Sorted(maps.Keys(last)) {
		r := last[api]
		when := "between " + minute(r.After) + " and " + minute(r.Before)
		if minute(r.After) == minute(r.Before) {
			when = "at " + minute(r.Before)
		}
		risks = append(risks, Risk{Certain: certain[api], Finding: Finding{api, fmt.Sprintf(
			"Kubernetes %s removed this API, and a client last requested it %s, on %s: update the client "+
				"(in the API servers' audit log, its requests have the annotation k8s.io/removed-release=%[1]s)", r.RemovedIn, when, r.node)}})
	}
	return risks
}

// Horizon says how far back RequestedAPIs can see on each node. It is empty without records.
func Horizon(records map[string]apiusage.Record, now time.Time) string {
	nodes := map[string][]string{}
	for node, record := range records {
		since := minute(slices.MaxFunc([]time.Time{record.Since, now.Add(-apiusage.Retention)}, time.Time.Compare))
		nodes[since] = append(nodes[since], node)
	}
	var parts []string
	for _, since := range slices.Sorted(maps.Keys(nodes)) {
		parts = append(parts, since+" on "+Nodes(nodes[since]))
	}
	if len(parts) == 0 {
		return ""
	}
	return "preflight sees requests for removed APIs only since " + strings.Join(parts, ", and since ")
}

func minute(t time.Time) string { return t.UTC().Format("2006-01-02 15:04 UTC") }

// StoredResources finds the stored objects that target could not serve at any version. stored is by "plural.group".
func StoredResources(stored map[string]int64, target versions.Minor) (findings []Finding) {
	for _, resource := range slices.Sorted(maps.Keys(stored)) {
		if since, gone := versions.Gone(target, resource); gone && stored[resource] > 0 {
			findings = append(findings, Finding{resource, fmt.Sprintf(
				"Kubernetes %s removed this resource, and the cluster stores %d of them: delete them first", since, stored[resource])})
		}
	}
	return findings
}
