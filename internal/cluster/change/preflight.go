package change

import (
	"context"
	"fmt"
	"maps"
	"reflect"
	"slices"

	"github.com/skeg-project/skeg/internal/addons/source"
	"github.com/skeg-project/skeg/internal/cluster/preflight"
	"github.com/skeg-project/skeg/internal/cluster/rollout"
	"github.com/skeg-project/skeg/internal/model/component"
	"github.com/skeg-project/skeg/internal/model/records"
	"github.com/skeg-project/skeg/internal/model/staticpod"
	"github.com/skeg-project/skeg/internal/model/versions"
	"github.com/skeg-project/skeg/pkg/config"
)

type report struct {
	findings, warnings []string
}

func (r *report) add(prefix string, findings []preflight.Finding) {
	for _, finding := range findings {
		if text := prefix + finding.String(); !slices.Contains(r.findings, text) {
			r.findings = append(r.findings, text)
		}
	}
}

// preflight collects everything that would break the change, at every version that the cluster has still to pass through.
func (d *Drafter) preflight(ctx context.Context, state *records.ClusterState, next *records.Revision, route []config.Version) report {
	var r report
	if slices.Equal(route, rollout.Versions(state.Head)) {
		route = nil // this upgrade was checked when it was first requested
	}
	d.checkEtcdFlags(ctx, &r, state.Head, next)
	d.checkControlPlane(ctx, &r, state, next, len(route) > 0)
	d.checkWayBack(ctx, &r, state, next)
	d.checkKubelet(ctx, &r, state, next)
	d.checkPodRanges(ctx, &r, state.Head.Config.Network.PodSubnets, next.Config.Network.PodSubnets)
	d.checkWorkloads(ctx, &r, state, next, route)
	d.checkKeyspace(&r, &state.Head.Config, &next.Config)
	r.add("", preflight.Controllers(state.Head.Config.ControllerManager.ExtraArgs, next.Config.ControllerManager.ExtraArgs))
	for _, name := range component.ControlPlane {
		if component.Elected(name) && len(state.ControlPlane()) > 1 {
			r.add("", preflight.Election(name, state.Head.Config.Component(name), next.Config.Component(name)))
		}
	}
	if len(route) == 0 {
		return r
	}
	target := route[len(route)-1]
	images := &next.Config // one pinned image cannot be right for two minors
	if len(route) == 1 {
		images = unchangedImages(&state.Head.Config, next.Config)
	}
	r.add("", preflight.Images(images))
	if versions.MinorOf(target) > versions.MinorOf(state.Baseline.Version) {
		d.checkAPIs(ctx, &r, state, next, target)
		d.checkStoredVersions(ctx, &r, state)
	}
	return r
}

// checkControlPlane checks the flags of each Kubernetes component whose binary or flags change.
func (d *Drafter) checkControlPlane(ctx context.Context, r *report, state *records.ClusterState, next *records.Revision, upgrading bool) {
	for _, version := range rollout.Versions(next) {
		emulating := next.Config.Rollout.Emulate && versions.MinorOf(version) > state.MinorFloor && versions.CanEmulate(version)
		for _, name := range component.ControlPlane {
			args, linked := next.Config.Component(name).ExtraArgs, staticpod.Linked(name)
			newArgs := len(args) > 0 && !reflect.DeepEqual(args, state.Head.Config.Component(name).ExtraArgs)
			if linked || (!newArgs && !upgrading) {
				continue
			}
			if !d.checkFlags(ctx, r, name, version, args, emulating) {
				break
			}
		}
	}
}

// checkEtcdFlags checks the operator's flags for etcd if they or etcd's release change.
func (d *Drafter) checkEtcdFlags(ctx context.Context, r *report, head, next *records.Revision) {
	if args := next.Config.Etcd.ExtraArgs; len(args) > 0 && (next.Etcd() != head.Etcd() || !reflect.DeepEqual(args, head.Config.Etcd.ExtraArgs)) {
		d.checkFlags(ctx, r, config.ComponentEtcd, next.Etcd().Release(versions.LinkedEtcd), args, false)
	}
}

// checkFlags checks one component's flags at one version. It returns false if that version's binary cannot be fetched.
func (d *Drafter) checkFlags(
	ctx context.Context, r *report, name config.ComponentName, version config.Version, args map[string]config.Arg, emulating bool,
) (found bool) {
	if d.skipsBinaries(r) {
		return false
	}
	binary, err := d.Binary(ctx, name, version)
	if err != nil {
		r.findings = append(r.findings, err.Error())
		return false
	}
	findings, err := d.checker.Flags(ctx, name, binary, args, emulating)
	if err != nil {
		r.warnings = append(r.warnings, fmt.Sprintf("the flags of %s were not checked: %v", name, err))
	}
	r.add(version.String()+" ", findings)
	return true
}

func (d *Drafter) checkAPIs(ctx context.Context, r *report, state *records.ClusterState, next *records.Revision, target config.Version) {
	specs, err := d.Loader.LoadAll(ctx, source.Sources(&next.Config, nil))
	if err != nil {
		r.findings = append(r.findings, err.Error())
	}
	for _, name := range slices.Sorted(maps.Keys(specs)) {
		r.add("", preflight.RemovedAPIs(target, name, specs[name].Objects))
	}
	d.checkRequestedAPIs(ctx, r, state, versions.MinorOf(target))
}

// unchangedImages returns next without the images that the change sets. An operator who sets an image together with the version
// has already chosen the image for that version.
func unchangedImages(old *config.Cluster, next config.Cluster) *config.Cluster {
	for image, before := range imagesOf(&next, old) {
		if *image != before {
			*image = ""
		}
	}
	return &next
}

// imagesOf maps each of next's images that follow the Kubernetes version to its value in old.
func imagesOf(next, old *config.Cluster) map[*string]string {
	return map[*string]string{
		&next.APIServer.Image: old.APIServer.Image, &next.ControllerManager.Image: old.ControllerManager.Image,
		&next.Scheduler.Image: old.Scheduler.Image, &next.Proxy.Image: old.Proxy.Image,
	}
}
