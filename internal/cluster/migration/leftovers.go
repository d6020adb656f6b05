package migration

import (
	"context"
	"fmt"
	"slices"

	clientv3 "go.etcd.io/etcd/client/v3"

	"github.com/skeg-project/skeg/internal/cluster/preflight"
	"github.com/skeg-project/skeg/internal/etcd/registry"
	"github.com/skeg-project/skeg/internal/k8s/rewrite"
	"github.com/skeg-project/skeg/internal/model/records"
	"github.com/skeg-project/skeg/internal/model/versions"
	"github.com/skeg-project/skeg/pkg/config"
)

// These keep a run's record small however many objects are left.
const keptNames, keptReason = 5, 500

// leave returns the leftovers with one more object. It does not change left, which an earlier checkpoint shares.
func leave(left []records.Leftover, r rewrite.Resource, name rewrite.Name, apiVersion, reason string) []records.Leftover {
	if left = slices.Clone(left); len(left) == 0 || left[len(left)-1].Resource != nameOf(r) {
		left = append(left, records.Leftover{Resource: nameOf(r), Kind: r.Kind, Reason: fmt.Sprintf("%.*s", keptReason, reason)})
	}
	l := &left[len(left)-1]
	if l.Count++; len(l.Names) < keptNames {
		l.Names = append(slices.Clip(l.Names), name.String())
	}
	if apiVersion != "" && !slices.Contains(l.APIVersions, apiVersion) {
		l.APIVersions = append(slices.Clip(l.APIVersions), apiVersion)
	}
	return left
}

// Unreadable finds the objects that etcd holds in a version which a minor removes. It reads only the resources that lose a version
// in that minor.
func (m Migrator) Unreadable(ctx context.Context, cluster *config.Cluster, minor versions.Minor) (findings []preflight.Finding, _ error) {
	client, err := rewrite.New(m.Kubernetes, pace)
	if err != nil {
		return nil, err
	}
	resources, err := client.Builtin(ctx)
	if err != nil {
		return nil, err
	}
	layout := layoutOf(cluster)
	for _, r := range resources {
		removed := versions.RemovedIn(minor, r.Kind)
		if len(removed) == 0 {
			continue
		}
		var left []records.Leftover
		prefix := layout.prefix(r)
		if err := registry.Scan(ctx, m.Etcd.Client, prefix, clientv3.GetPrefixRangeEnd(prefix), func(page []registry.Object) error {
			for _, object := range page {
				if slices.Contains(removed, object.APIVersion) {
					left = leave(left, r, layout.name(r, object.Key), object.APIVersion, "")
				}
			}
			return nil
		}); err != nil {
			return findings, err
		}
		remedy := "run `skegctl rollout rewrite` first, or delete the objects"
		if slices.ContainsFunc(removed, r.Current) {
			remedy = "the API servers still write that version, so delete the objects first"
		}
		for _, l := range left {
			findings = append(findings, preflight.Finding{Subject: l.String(), Message: fmt.Sprintf("Kubernetes %s removes that version: %s", minor, remedy)})
		}
	}
	return findings, nil
}
