package change

import (
	"context"
	"fmt"

	"github.com/skeg-project/skeg/internal/cluster/rollout"
	"github.com/skeg-project/skeg/internal/model/records"
	"github.com/skeg-project/skeg/internal/model/versions"
	"github.com/skeg-project/skeg/pkg/config"
)

// keepEtcdMinor makes a revision that names no version of etcd stay on the cluster's minor. A rollback asks for the minor that the
// old revision had.
func keepEtcdMinor(state *records.ClusterState, next *records.Revision, edit Edit) {
	if _, rollback := edit.(Rollback); !next.Config.Etcd.Version.IsZero() {
		next.EtcdMinor = 0
	} else if !rollback {
		next.EtcdMinor = rollout.EtcdFloor(state).Stored()
	}
}

// checkEtcd refuses a change of etcd's version or image that could cost the data. Unlike preflight, it cannot be skipped.
func (d *Drafter) checkEtcd(ctx context.Context, state *records.ClusterState, next *records.Revision) (warnings []string, _ error) {
	head, wanted := state.Head, next.Etcd()
	newRelease, newImage := wanted != head.Etcd(), next.Config.Etcd.Image != head.Config.Etcd.Image
	if floor := rollout.EtcdFloor(state); newRelease && wanted.Minor() < floor {
		return nil, refuse("cannot downgrade etcd to %s: its last member has moved to %s; keep etcd.version at a release of %[2]s, "+
			"or go back with `skegctl etcd restore` and a snapshot from before, which loses every write since", wanted, floor)
	}
	if err := checkOneUpgrade(state, next); err != nil || (!newRelease && !newImage) {
		return nil, err
	}
	warnings, err := checkEtcdImages(state, next)
	if err != nil {
		return nil, err
	}
	running, err := d.EtcdVersions(ctx)
	if err != nil {
		return nil, fmt.Errorf("ask etcd's members for their versions: %w", err)
	}
	return warnings, checkEtcdMembers(state, wanted, running)
}

// checkOneUpgrade keeps an upgrade of etcd's minor apart from one of Kubernetes. Each has a point of no return, beyond which the other
// could not be rolled back either.
func checkOneUpgrade(state *records.ClusterState, next *records.Revision) error {
	kubernetes := next.Config.Kubernetes.Version != state.Baseline.Version || len(next.RemainingVersions) > 0
	begins := next.Config.Kubernetes.Version != state.Head.Config.Kubernetes.Version || next.Etcd().Minor() != state.Head.Etcd().Minor()
	if begins && kubernetes && rollout.UpgradingEtcd(state, next) {
		return refuse("cannot move etcd to %s and Kubernetes to %s at the same time: change one of them, and let its rollout end first",
			next.Etcd(), next.Config.Kubernetes.Version)
	}
	return nil
}

// checkEtcdImages makes sure that no image takes a member to another minor than the declared one, or holds it back.
func checkEtcdImages(state *records.ClusterState, next *records.Revision) (warnings []string, _ error) {
	wanted, image := next.Etcd(), next.Config.Etcd.Image
	newRelease, newImage := wanted != state.Head.Etcd(), image != state.Head.Config.Etcd.Image
	switch tagged, named := versions.EtcdInImage(image); {
	case named && versions.EtcdMinorOf(tagged) != wanted.Minor():
		return nil, refuse("etcd.image is etcd %s, and the cluster is to run %s: set etcd.version to %[1]s too, so that the move is guarded", tagged, wanted)
	case named || !versions.Pinned(image):
	case newImage:
		warnings = append(warnings, fmt.Sprintf("etcd.image names no release of etcd, so skeg cannot check it; it must be etcd %s", wanted))
	default:
		return nil, refuse("etcd.image %q is pinned, and does not follow etcd.version: name the image of %s in the same change, or leave its tag and digest out", image, wanted)
	}
	for _, member := range state.ControlPlane() {
		if newRelease && state.Reports[member.Name].PinsEtcd {
			return nil, refuse("overrides.etcd.image on %s is pinned, and does not follow etcd.version: remove its tag and digest with `skegctl patch --local -n %[1]s`", member.Name)
		}
	}
	return warnings, nil
}

// checkEtcdMembers judges a move by the releases that the members say that they run.
func checkEtcdMembers(state *records.ClusterState, wanted versions.Etcd, running map[string]config.Version) error {
	floor, target := rollout.EtcdFloor(state), wanted.Release(versions.LinkedEtcd)
	for _, member := range state.ControlPlane() {
		runs := running[member.Name]
		// A member of an upgrade that is under way may go back.
		returns := versions.EtcdMinorOf(runs) == floor+1 && wanted.Minor() == floor && rollout.UpgradingEtcd(state, state.Head)
		switch {
		case runs.IsZero() && member.Voter && wanted.Minor() > floor:
			return refuse("cannot upgrade etcd to %s: its member on %s is not healthy; see `skegctl health`", wanted, member.Name)
		case runs.IsZero(), returns:
		default:
			if err := versions.CheckEtcdMove(runs, target); err != nil {
				return refuse("etcd on %s is %s, and %v", member.Name, runs, err)
			}
		}
	}
	// The members may be ahead of the floor: all but the last during an upgrade, or all of them by an image's tag.
	if wanted.Minor() > floor+1 {
		return refuse("etcd moves one minor at a time: let the upgrade to %s end first", floor+1)
	}
	return nil
}
