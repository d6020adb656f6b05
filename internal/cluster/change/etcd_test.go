package change_test

import (
	"context"
	"os"
	"path/filepath"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/skeg-project/skeg/internal/cluster/change"
	"github.com/skeg-project/skeg/internal/cluster/features"
	"github.com/skeg-project/skeg/internal/model/records"
	"github.com/skeg-project/skeg/internal/model/versions"
	"github.com/skeg-project/skeg/pkg/config"
)

// withEtcd returns the state with two members that have been granted the head's etcd. They say that they run these releases.
func (c *cluster) withEtcd(a, b string) *records.ClusterState {
	report := records.Report{Features: features.Known(), Components: map[config.ComponentName]records.ComponentReport{
		config.ComponentEtcd: {Progress: records.Progress{Shape: c.head().Settings(config.ComponentEtcd).Shape()}},
	}}
	state := c.withNodes(config.RoleControlPlane, map[string]records.Report{"a": report, "b": report})
	state.EtcdFloor = c.state().EtcdFloor
	running := map[string]config.Version{}
	running["a"], _ = config.ParseVersion(a) // "" is a member that is not healthy
	running["b"], _ = config.ParseVersion(b)
	c.EtcdVersions = func(context.Context) (map[string]config.Version, error) { return running, nil }
	return state
}

func TestUnsafeMovesOfEtcdAreRefusedEvenWithoutPreflight(t *testing.T) {
	const v35 = "etcd: {version: 3.5.37}"
	clusters := map[string]*cluster{}
	for _, tc := range []struct{ from, a, b, patch, want string }{
		{v35, "3.5.37", "3.5.37", "etcd: {version: 3.6.17}", ""},
		{v35, "3.5.37", "", "etcd: {version: 3.5.36}", ""},
		{v35, "3.5.37", "3.5.21", "etcd: {version: 3.6.17}", "etcd on b is 3.5.21, and an upgrade to 3.6 is safe only from 3.5.32"},
		{v35, "3.5.37", "3.5.37", "etcd: {version: 3.7.5}", "set etcd.version to 3.6.17, then to 3.7.5"},
		{v35, "3.5.37", "", "etcd: {version: 3.6.17}", "its member on b is not healthy"},
		{v35, "3.5.37", "3.5.37", "{etcd: {version: 3.6.17}, kubernetes: {version: 1.33.4}}", "at the same time"},
		{v35, "3.5.37", "3.5.37", "etcd: {image: 'own/etcd:v3.6.17'}", "etcd.image is etcd 3.6.17, and etcd.version is 3.5.37"},
		{v35, "3.5.37", "3.5.37", "etcd: {version: 3.6.17, image: 'own/etcd:v3.6.17'}", ""},
		{v35, "3.5.37", "3.5.37", "etcd: {version: 3.4.40}", "not supported"},
		{v35, "3.5.37", "3.5.37", "etcd: {version: 3.8.0}", "not supported"},
		{"", "3.6.17", "3.6.17", v35, "cannot downgrade etcd to 3.5.37"},
		{"", "3.6.17", "3.6.17", "etcd: {image: 'own/etcd:3.7.0-0'}", "set etcd.version to 3.7.0 too"},
		{"", "3.6.17", "3.6.17", "etcd: {image: 'own/etcd:3.6.8-0'}", ""},
		{"etcd: {image: 'own/etcd:stable'}", "3.6.17", "3.6.17", "etcd: {version: 3.7.5}", "does not follow etcd.version"},
		// An earlier skegd let the image's tag take the cluster to 3.7.
		{"etcd: {image: 'own/etcd:v3.7.0'}", "3.7.0", "3.7.0", "etcd: {image: null}", "etcd on a is 3.7.0, and it cannot be downgraded to 3.6"},
		{"etcd: {image: 'own/etcd:v3.7.0'}", "3.7.0", "3.7.0", "etcd: {image: null, version: 3.7.5}", ""},
		{"etcd: {image: 'own/etcd:v3.7.0'}", "3.7.0", "3.7.0", "etcd: {extraArgs: {log-level: warn}}", ""},
	} {
		if clusters[tc.from] == nil {
			clusters[tc.from] = bootstrap(t, base+tc.from)
		}
		c := clusters[tc.from]
		_, err := c.Draft(t.Context(), c.withEtcd(tc.a, tc.b), change.Request{Edit: patch(tc.patch), SkipPreflight: true})
		if tc.want == "" {
			assert.NoError(t, err, "%+v", tc)
		} else if assert.ErrorContains(t, err, tc.want, "%+v", tc) {
			assert.True(t, change.Invalid(err))
		}
	}

	c := clusters[""]
	state := c.withEtcd("3.6.17", "3.6.17")
	draft, err := c.Draft(t.Context(), state, change.Request{Edit: patch("etcd: {image: 'own/etcd:stable'}"), SkipPreflight: true})
	require.NoError(t, err)
	assert.Equal(t, []string{"etcd.image names no release of etcd, so skeg cannot check it; it must be etcd 3.6"}, draft.Warnings)
	state.Reports["b"] = records.Report{Features: features.Known(), PinsEtcd: true}
	_, err = c.Draft(t.Context(), state, change.Request{Edit: patch("etcd: {version: 3.7.5}")})
	assert.ErrorContains(t, err, "overrides.etcd.image on b is pinned")
}

func TestAClusterThatNamesNoEtcdStaysOnItsMinor(t *testing.T) {
	c := bootstrap(t, base+"etcd: {version: 3.5.21}")
	assert.Equal(t, versions.Etcd{Follows: 5}, c.changes(apply(base)).Revision.Etcd())
	assert.Equal(t, versions.Etcd{Follows: 5}, c.changes(change.Restart(config.ComponentEtcd)).Revision.Etcd())

	c.changes(patch("etcd: {version: 3.6.17}"))
	c.refuses(change.Upgrade{To: v133}, "at the same time")
	assert.Equal(t, versions.Etcd{Follows: 5}, c.changes(apply(base)).Revision.Etcd(), "until the last member moves, the old file leads back")

	c.changes(patch("etcd: {version: 3.6.17}"))
	require.NoError(t, c.Store.CommitOperatorDecision(t.Context(), c.state(), records.Decision{EtcdFloor: 6}))
	c.refuses(change.Rollback(0), "cannot downgrade etcd to 3.5", "skegctl etcd restore")
	assert.Equal(t, versions.Etcd{}, c.changes(apply(base)).Revision.Etcd())
}

func TestPreflightAsksTheNewEtcdAboutTheFlags(t *testing.T) {
	c := bootstrap(t, base+"etcd: {extraArgs: {experimental-memory-mlock: true}}")
	program := filepath.Join(t.TempDir(), "etcd")
	require.NoError(t, os.WriteFile(program, []byte("#!/bin/sh\n[ $1 = --help ] || echo 'flag provided but not defined: '\necho '  --name'\n"), 0o700))
	c.preflight, c.Binary = true, func(_ context.Context, _ config.ComponentName, version config.Version) (string, error) {
		assert.Equal(t, "3.7.5", version.String())
		return program, nil
	}
	c.refuses(patch("etcd: {version: 3.7.5}"), `3.7.5 etcd: this version has no flag "experimental-memory-mlock"`)
}
