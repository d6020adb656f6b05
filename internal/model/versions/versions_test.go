package versions

import (
	"testing"

	"github.com/stretchr/testify/assert"

	"github.com/skeg-project/skeg/pkg/config"
)

func version(minor, patch int) config.Version {
	return config.Version{Major: 1, Minor: minor, Patch: patch}
}

func TestEveryMinorInTheRangeIsSupportedAndNoOther(t *testing.T) {
	for m := oldest; m <= newest; m++ {
		assert.NoError(t, Supported(config.Kubernetes{Version: version(int(m), 7)}))
		assert.Regexp(t, `^v1\.\d+\.\d+$`, CoreDNSVersion(m))
	}
	for _, v := range []config.Version{version(int(oldest)-1, 0), version(int(newest)+1, 0), {Major: 2, Minor: 34}, {}} {
		assert.ErrorContains(t, Supported(config.Kubernetes{Version: v}), oldest.String()+" to "+newest.String())
	}
}

func TestOnlyANewerMinorCanBeAllowedUntested(t *testing.T) {
	next := version(int(newest)+1, 0)
	assert.ErrorContains(t, Supported(config.Kubernetes{Version: next}), "kubernetes.allowUntested")
	assert.NoError(t, Supported(config.Kubernetes{Version: next, AllowUntested: true}))
	assert.Equal(t, CoreDNSVersion(newest), CoreDNSVersion(newest+1))
	for _, v := range []config.Version{version(int(oldest)-1, 0), {Major: 2, Minor: 40}} {
		assert.ErrorContains(t, Supported(config.Kubernetes{Version: v, AllowUntested: true}), "is not supported")
	}
}

func TestWaypointPrefersTheNewestAvailableRelease(t *testing.T) {
	available := []config.Version{version(33, 0), version(33, 2), version(33, 1), version(32, 0)}
	assert.Equal(t, version(33, 2), Waypoint(33, available))
	assert.Equal(t, version(32, 0), Waypoint(32, available))
	assert.Equal(t, version(34, 3), Waypoint(34, available))
	assert.Equal(t, version(35, 4), Waypoint(35, nil))
}

func TestEmulationStartsWithThirtyTwo(t *testing.T) {
	assert.False(t, CanEmulate(version(31, 4)))
	assert.True(t, CanEmulate(version(32, 3)))
}

func TestImagesFollowTheVersionUnlessPinned(t *testing.T) {
	const digest = "@sha256:0123456789abcdef0123456789abcdef0123456789abcdef0123456789abcdef"
	for override, want := range map[string]string{
		"":                             "repo.example/api:v1.34.3",
		"api":                          "api:v1.34.3",
		"host:5000/path/api":           "host:5000/path/api:v1.34.3",
		"[::1]:5000/api":               "[::1]:5000/api:v1.34.3",
		"host:5000/api:v1.33.4-fips":   "host:5000/api:v1.34.3-fips",
		"host/api:1.33.4_vendor.1":     "host/api:1.34.3_vendor.1",
		"host/api:v1.33.4-eks-1-33-10": "host/api:v1.34.3-eks-1-33-10",
	} {
		assert.Equal(t, want, Image("repo.example/", "api", override, "v1.34.3"))
		assert.False(t, Pinned(override), override)
	}
	for _, override := range []string{
		"host:5000/api:v1.33.4", "api:latest", "api:v1.35.0-rc.1", "api:v1.12.0-fips", "api" + digest, "api:v1.33.4-fips" + digest,
	} {
		assert.Equal(t, override, Image("repo.example", "api", override, "v1.34.3"))
		assert.True(t, Pinned(override), override)
	}
}

func TestOnlyAKubernetesVersionMovesASuffixedTag(t *testing.T) {
	assert.Equal(t, "dns:v1.11.3-fips", Image("repo", "dns", "dns:v1.11.3-fips", "v1.12.1"))
	assert.Equal(t, "dns:v1.33.4-fips", Image("repo", "dns", "dns:v1.33.4-fips", "v1.12.1"))
}

func TestAnAPIIsRemovedFromItsMinorOnAndByKind(t *testing.T) {
	const apiVersion = "admissionregistration.k8s.io/v1beta1"
	_, removed := Removed(33, apiVersion, "ValidatingAdmissionPolicy")
	assert.False(t, removed)
	_, removed = Removed(35, apiVersion, "MutatingAdmissionPolicy")
	assert.False(t, removed)
	removal, removed := Removed(35, apiVersion, "ValidatingAdmissionPolicy")
	assert.True(t, removed)
	assert.Equal(t, Minor(34), removal.In)
}

func TestEtcdHasItsOwnTag(t *testing.T) {
	for override, want := range map[string]string{
		"": "repo.example/etcd:3.6.8-0", "host:5000/etcd": "host:5000/etcd:3.6.8-0", "host/etcd:v3.6.9": "host/etcd:v3.6.9",
	} {
		assert.Equal(t, want, Etcd{}.Image("repo.example", override))
	}
}

func TestCondaForgeHasOnlyTheListedReleases(t *testing.T) {
	assert.Equal(t, version(34, 3), NewestOnCondaForge())
	for _, v := range CondaForgeReleases() {
		assert.True(t, OnCondaForge(v), v)
	}
	for _, v := range []config.Version{version(34, 1), version(37, 2), version(99, 0), {Major: 2, Minor: 34, Patch: 3}} {
		assert.False(t, OnCondaForge(v), v)
	}
}

func TestKindsOfOneAPIVersionGoInDifferentMinors(t *testing.T) {
	for kind, in := range map[string]Minor{"Ingress": 22, "ServiceCIDR": 37} {
		_, early := Removed(in-1, "networking.k8s.io/v1beta1", kind)
		removal, removed := Removed(newest, "networking.k8s.io/v1beta1", kind)
		assert.Equal(t, []any{false, true, in}, []any{early, removed, removal.In}, kind)
	}
}
