// Package kube holds what skeg knows about Kubernetes releases, and names their images.
//
// It is tables and pure functions. Facts that a binary can tell about itself, such as its flags, are not kept here.
package kube

import (
	"fmt"

	"github.com/skeg-project/skeg/pkg/config"
)

// Minor is a Kubernetes minor version: 34 for 1.34.
type Minor int

// The range of minors that skeg runs.
const (
	oldest Minor = 29
	newest Minor = 36
)

// MaxKubeletSkew is how many minor versions Kubernetes lets a kubelet lag.
const MaxKubeletSkew = 3

// release is what is known of one minor.
type release struct {
	// waypoint is the patch number that an upgrade passes through when no other is at hand.
	waypoint int
	// coreDNS is the version that kubeadm pairs with the minor.
	coreDNS string
	// emulates tells whether all three components can run as the minor before.
	emulates bool
}

var releases = map[Minor]release{
	29: {waypoint: 4, coreDNS: "v1.11.1"},
	30: {waypoint: 3, coreDNS: "v1.11.3"},
	31: {waypoint: 4, coreDNS: "v1.11.3"},
	32: {waypoint: 3, coreDNS: "v1.11.3", emulates: true},
	33: {waypoint: 4, coreDNS: "v1.12.0", emulates: true},
	34: {waypoint: 3, coreDNS: "v1.12.1", emulates: true},
	35: {coreDNS: "v1.13.1", emulates: true},
	36: {coreDNS: "v1.14.2", emulates: true},
}

// MinorOf returns the minor of a release.
func MinorOf(v config.Version) Minor { return Minor(v.Minor) }

// String returns "1.34".
func (m Minor) String() string { return fmt.Sprintf("1.%d", int(m)) }

// Supported returns an error unless skeg can run v.
func Supported(v config.Version) error {
	if _, known := releases[MinorOf(v)]; !known || v.Major != 1 {
		return fmt.Errorf("version %s is not supported: this skeg runs Kubernetes %s to %s", v, oldest, newest)
	}
	return nil
}

// Waypoint returns the release of m that an upgrade over several minors passes through:
// the newest at hand, or else one that is known to be published.
func Waypoint(m Minor, atHand []config.Version) config.Version {
	var best config.Version
	for _, v := range atHand {
		if v.Major == 1 && MinorOf(v) == m && v.Compare(best) > 0 {
			best = v
		}
	}
	if best.IsZero() {
		return config.Version{Major: 1, Minor: int(m), Patch: releases[m].waypoint}
	}
	return best
}

// CanEmulate reports whether the API server, controller manager and scheduler of v can all emulate the minor before.
func CanEmulate(v config.Version) bool { return releases[MinorOf(v)].emulates }

// CoreDNSVersion returns the CoreDNS image tag for m, such as "v1.12.1".
// Outside the supported range it is that of the nearest supported minor.
func CoreDNSVersion(m Minor) string { return releases[min(max(m, oldest), newest)].coreDNS }
