// Package versions holds what skeg knows about the releases of Kubernetes and etcd, and names their images.
//
// It is tables and pure functions. Facts that a binary can tell about itself, such as its flags, are not kept here.
package versions

import (
	"fmt"
	"slices"

	"github.com/skeg-project/skeg/pkg/config"
)

// Minor is a Kubernetes minor version: 34 for 1.34.
type Minor int

// The range of minors that skeg runs.
const (
	oldest Minor = 29
	newest Minor = 37
)

// MaxKubeletSkew is how many minor versions Kubernetes lets a kubelet lag.
const MaxKubeletSkew = 3

// release is what is known of one minor.
type release struct {
	// waypoint is the patch release that an upgrade passes through if no release of this minor is available locally.
	waypoint int
	// coreDNS is the version that kubeadm pairs with the minor.
	coreDNS string
	// emulates tells whether all three components can run as the minor before.
	emulates bool
	// lacksForwardEmulation is set if the API server emulates, and has no --emulation-forward-compatible.
	lacksForwardEmulation bool
	// schedulerLacksReadyz is set if the scheduler serves only /healthz.
	schedulerLacksReadyz bool
	// pause is the tag of the sandbox image that kubeadm pairs with the minor.
	pause string
	// needsCgroupV2 is set if the kubelet refuses cgroup v1, unless its configuration has `failCgroupV1: false`.
	needsCgroupV2 bool
	// condaForge has the patch numbers that conda-forge is known to have built.
	condaForge []int
}

var releases = map[Minor]release{
	29: {waypoint: 4, coreDNS: "v1.11.1", pause: "3.9", schedulerLacksReadyz: true, condaForge: []int{4}},
	30: {waypoint: 3, coreDNS: "v1.11.3", pause: "3.9", schedulerLacksReadyz: true, condaForge: []int{3}},
	31: {waypoint: 4, coreDNS: "v1.11.3", pause: "3.10", condaForge: []int{4}},
	32: {waypoint: 3, coreDNS: "v1.11.3", pause: "3.10", emulates: true, lacksForwardEmulation: true, condaForge: []int{2, 3}},
	33: {waypoint: 4, coreDNS: "v1.12.0", pause: "3.10", emulates: true, condaForge: []int{2, 4}},
	34: {waypoint: 3, coreDNS: "v1.12.1", pause: "3.10.1", emulates: true, condaForge: []int{0, 3}},
	35: {waypoint: 4, coreDNS: "v1.13.1", pause: "3.10.1", emulates: true, needsCgroupV2: true},
	36: {waypoint: 3, coreDNS: "v1.14.2", pause: "3.10.2", emulates: true, needsCgroupV2: true},
	37: {waypoint: 2, coreDNS: "v1.14.6", pause: "3.10.2", emulates: true, needsCgroupV2: true},
}

// MinorOf returns the minor of a release.
func MinorOf(v config.Version) Minor { return Minor(v.Minor) }

// String returns "1.34".
func (m Minor) String() string { return fmt.Sprintf("1.%d", int(m)) }

// Supported returns an error unless skeg knows the version, or it is a newer one and untested versions are allowed.
func Supported(k config.Kubernetes) error {
	switch v := k.Version; {
	case v.Major != 1 || MinorOf(v) < oldest:
		return fmt.Errorf("version %s is not supported: this skeg runs Kubernetes %s to %s", v, oldest, newest)
	case MinorOf(v) > newest && !k.AllowUntested:
		return fmt.Errorf("version %s is not supported: this skeg knows Kubernetes %s to %s; upgrade skeg, "+
			"or set kubernetes.allowUntested to true to run it with the settings for %[3]s", v, oldest, newest)
	}
	return nil
}

// Waypoint returns the release of m that an upgrade over several minors passes through. That is the newest release of m
// in available, or else a release that is known to be published.
func Waypoint(m Minor, available []config.Version) config.Version {
	var best config.Version
	for _, v := range available {
		if v.Major == 1 && MinorOf(v) == m && v.Compare(best) > 0 {
			best = v
		}
	}
	if best.IsZero() {
		return config.Version{Major: 1, Minor: int(m), Patch: releases[m].waypoint}
	}
	return best
}

// OnCondaForge reports whether conda-forge is known to have v.
func OnCondaForge(v config.Version) bool {
	return v.Major == 1 && slices.Contains(releases[MinorOf(v)].condaForge, v.Patch)
}

// CondaForgeReleases returns conda-forge's newest release of each supported minor that it has, oldest first.
func CondaForgeReleases() []config.Version {
	var versions []config.Version
	for m := oldest; m <= newest; m++ {
		if patches := releases[m].condaForge; len(patches) > 0 {
			versions = append(versions, config.Version{Major: 1, Minor: int(m), Patch: slices.Max(patches)})
		}
	}
	return versions
}

// NewestOnCondaForge returns the newest release that conda-forge is known to have.
func NewestOnCondaForge() config.Version {
	return slices.MaxFunc(CondaForgeReleases(), config.Version.Compare)
}

// facts returns the table entry of a minor. A minor outside the supported range gets the entry of the nearest supported one.
func facts(m Minor) release { return releases[min(max(m, oldest), newest)] }

// CanEmulate reports whether the API server, controller manager and scheduler of v can all emulate the minor before.
func CanEmulate(v config.Version) bool { return facts(MinorOf(v)).emulates }

// EmulatesForward reports whether the API server of v has --emulation-forward-compatible, which serves the newer
// versions of the enabled APIs during emulation.
func EmulatesForward(v config.Version) bool {
	return CanEmulate(v) && !facts(MinorOf(v)).lacksForwardEmulation
}

// CoreDNSVersion returns the CoreDNS image tag for m, such as "v1.12.1".
func CoreDNSVersion(m Minor) string { return facts(m).coreDNS }

// SchedulerReadyPath returns the path at which the scheduler of v tells whether it is ready.
func SchedulerReadyPath(v config.Version) string {
	if facts(MinorOf(v)).schedulerLacksReadyz {
		return "/healthz"
	}
	return "/readyz"
}

// NeedsCgroupV2 reports whether the kubelet of v refuses cgroup v1 by default.
func NeedsCgroupV2(v config.Version) bool { return facts(MinorOf(v)).needsCgroupV2 }

// PauseImage returns the sandbox image that goes with m.
func PauseImage(repository string, m Minor) string {
	return Image(repository, "pause", "", facts(m).pause)
}

// PauseImages returns the sandbox images of all supported minors, newest first.
func PauseImages(repository string) []string {
	var images []string
	for m := newest; m >= oldest; m-- {
		images = append(images, PauseImage(repository, m))
	}
	return slices.Compact(images)
}
