package rehearsal

import (
	"os"
	"path/filepath"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/skeg-project/skeg/pkg/config"
)

func TestAKeyLeadsToItsObject(t *testing.T) {
	served := catalog{
		"minions": {name: "nodes"}, "services/specs": {name: "services"},
		"example.com/widgets": {group: "example.com", name: "widgets"},
	}
	for key, want := range map[string]string{
		"minions/n1":                 "/api/v1/nodes/n1",
		"services/specs/shop/web":    "/api/v1/namespaces/shop/services/web",
		"example.com/widgets/shop/w": "/apis/example.com/v1/namespaces/shop/widgets/w",
	} {
		r, object := served.find(key)
		assert.Equal(t, want, r.path("v1", object))
	}
	for _, key := range []string{"minionsx/n1", "services/other/a", "minions", ""} {
		r, _ := served.find(key)
		assert.Zero(t, r, key)
	}
}

func TestACopyGetsEachVersionOnTheClustersRoute(t *testing.T) {
	v := func(minor, patch int) config.Version { return config.Version{Major: 1, Minor: minor, Patch: patch} }
	start := v(32, 3)
	assert.Equal(t, []config.Version{start, v(33, 2), v(34, 3)}, (&Change{Target: v(34, 3), Route: []config.Version{v(33, 2), v(34, 3)}}).versionsFrom(start))
	for _, change := range []*Change{nil, {}, {Target: start}, {Target: v(31, 0)}} {
		assert.Equal(t, []config.Version{start}, change.versionsFrom(start))
	}
}

func TestOnlyAbandonedWorkspacesAreRemoved(t *testing.T) {
	parent := t.TempDir()
	for _, dir := range []string{dirPrefix + "abandoned/root", dirPrefix + "running/root", dirPrefix + "beginning", "other/root"} {
		require.NoError(t, os.MkdirAll(filepath.Join(parent, dir), 0o700))
	}
	running := lockOf(filepath.Join(parent, dirPrefix+"running"))
	require.NoError(t, running.Lock())
	defer running.Close()
	removeAbandoned(parent)
	assert.NoDirExists(t, filepath.Join(parent, dirPrefix+"abandoned"))
	left, err := os.ReadDir(parent)
	require.NoError(t, err)
	assert.Len(t, left, 3)
}
