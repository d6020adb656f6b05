// Package apiusage remembers when clients last requested the APIs that Kubernetes is going to remove.
//
// An API server counts requests only since it started, and does not say when they came. So each control-plane daemon samples its
// API server's metrics, and keeps a record on its own disk. The package only reads from API servers.
package apiusage

import (
	"bufio"
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"path"
	"slices"
	"time"

	dto "github.com/prometheus/client_model/go"
	"github.com/prometheus/common/expfmt"
	"github.com/prometheus/common/model"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/skeg-project/skeg/internal/model/versions"
	"github.com/skeg-project/skeg/pkg/config"
)

const (
	deprecatedMetric = "apiserver_requested_deprecated_apis"
	requestsMetric   = "apiserver_request_total"
	// openMetric shows open watches, which requestsMetric counts only when they end.
	openMetric    = "apiserver_longrunning_requests"
	storedMetric  = "apiserver_storage_objects"
	startedMetric = "process_start_time_seconds"
	// maxMetricLine bounds one line of an API server's metrics.
	maxMetricLine = 1 << 20
)

// housekeeping has the verbs that the cluster itself uses on every resource, at the resource's preferred version. The garbage
// collector and the quota controller list and watch, the namespace controller deletes collections, and skeg rewrites objects.
var housekeeping = []string{"LIST", "WATCH", "DELETECOLLECTION", "GET", "PUT", "PATCH"}

// API is one version of a resource, with its subresources.
type API struct {
	Group    string `json:"group"`
	Version  string `json:"version"`
	Resource string `json:"resource"`
}

func (a API) String() string { return path.Join(a.Group, a.Version) + " " + a.Resource }

// Server passes one API server's answer to a GET of a path to read.
type Server func(ctx context.Context, path string, read func(io.Reader) error) error

// Sample is what an API server has counted since it started.
type Sample struct {
	Started, Taken time.Time
	// Counts has the requested APIs whose removal is scheduled. It leaves out the cluster's own housekeeping.
	Counts map[API]Count
	// Stored is the number of objects of each resource, by "plural.group".
	Stored map[string]int64
}

// Count is the use of one API.
type Count struct {
	RemovedIn versions.Minor
	Requests  int64
	// Watched is set if a watch is open.
	Watched bool
}

// Take samples an API server.
func Take(ctx context.Context, server Server) (Sample, error) {
	var families map[string]*dto.MetricFamily
	if err := server(ctx, "/metrics", func(metrics io.Reader) (err error) {
		families, err = readMetrics(metrics)
		return err
	}); err != nil {
		return Sample{}, fmt.Errorf("reading the API server's metrics: %w", err)
	}
	started := families[startedMetric].GetMetric()
	if len(started) == 0 {
		return Sample{}, errors.New("the API server's metrics lack " + startedMetric)
	}
	sample := Sample{Started: time.Unix(value(started[0]), 0).UTC(), Taken: time.Now().UTC(), Counts: map[API]Count{}, Stored: map[string]int64{}}
	for _, metric := range families[storedMetric].GetMetric() {
		sample.Stored[label(metric, "resource")] = value(metric)
	}
	for _, metric := range families[deprecatedMetric].GetMetric() {
		// The label is empty for a deprecated API whose removal has not been scheduled.
		removed, err := config.ParseVersion(label(metric, "removed_release") + ".0")
		api := apiOf(metric)
		if _, counted := sample.Counts[api]; err != nil || counted {
			continue
		}
		preferred, err := isPreferred(ctx, server, api)
		if err != nil {
			return Sample{}, fmt.Errorf("finding the preferred version of %s: %w", api, err)
		}
		sample.Counts[api] = Count{
			RemovedIn: versions.MinorOf(removed),
			Requests:  sum(families[requestsMetric], api, preferred),
			Watched:   sum(families[openMetric], api, preferred) > 0,
		}
	}
	return sample, nil
}

func sum(family *dto.MetricFamily, api API, preferred bool) (total int64) {
	for _, metric := range family.GetMetric() {
		if apiOf(metric) == api && (!preferred || !slices.Contains(housekeeping, label(metric, "verb"))) {
			total += value(metric)
		}
	}
	return total
}

// isPreferred reports whether discovery leads a client to this version of the resource. A group lists its versions best first.
func isPreferred(ctx context.Context, server Server, api API) (bool, error) {
	if api.Group == "" {
		return true, nil
	}
	group, err := fetch[metav1.APIGroup](ctx, server, "/apis/"+api.Group)
	if err != nil {
		return false, err
	}
	for _, version := range group.Versions {
		if version.Version == api.Version {
			break
		}
		served, err := fetch[metav1.APIResourceList](ctx, server, "/apis/"+version.GroupVersion)
		if err != nil || slices.ContainsFunc(served.APIResources, func(r metav1.APIResource) bool { return r.Name == api.Resource }) {
			return false, err
		}
	}
	return true, nil
}

func fetch[T any](ctx context.Context, server Server, path string) (answer T, err error) {
	err = server(ctx, path, func(body io.Reader) error { return json.NewDecoder(body).Decode(&answer) })
	return answer, err
}

// readMetrics parses only the few metrics that a Sample needs, out of megabytes. The samples are untyped.
func readMetrics(metrics io.Reader) (map[string]*dto.MetricFamily, error) {
	var wanted bytes.Buffer
	lines := bufio.NewScanner(metrics)
	lines.Buffer(nil, maxMetricLine)
	for lines.Scan() {
		line := lines.Bytes()
		switch string(line[:max(0, bytes.IndexAny(line, "{ "))]) {
		case deprecatedMetric, requestsMetric, openMetric, storedMetric, startedMetric:
			wanted.Write(line)
			wanted.WriteByte('\n')
		}
	}
	if err := lines.Err(); err != nil {
		return nil, err
	}
	parser := expfmt.NewTextParser(model.UTF8Validation)
	return parser.TextToMetricFamilies(&wanted)
}

func apiOf(metric *dto.Metric) API {
	return API{label(metric, "group"), label(metric, "version"), label(metric, "resource")}
}

func value(metric *dto.Metric) int64 { return int64(metric.GetUntyped().GetValue()) }

func label(metric *dto.Metric, name string) string {
	for _, pair := range metric.GetLabel() {
		if pair.GetName() == name {
			return pair.GetValue()
		}
	}
	return ""
}
