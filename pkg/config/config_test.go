package config_test

import (
	"encoding/json"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/skeg-project/skeg/pkg/config"
)

func TestVersionsNameOneRelease(t *testing.T) {
	for _, text := range []string{"1.30.2", "v1.30.2"} {
		version, err := config.ParseVersion(text)
		require.NoError(t, err)
		assert.Equal(t, "1.30.2", version.String())
	}
	_, err := config.ParseVersion("1.30")
	require.ErrorContains(t, err, "1.30 has no patch number")
	for _, text := range []string{"", "latest", "1.30.2-rc.1", "1.30.2\n", "1.30.2.1"} {
		_, err := config.ParseVersion(text)
		assert.ErrorContains(t, err, "is not a version", "%q", text)
	}
}

func TestVersionsAreOrderedByNumber(t *testing.T) {
	older, newer := config.Version{Major: 1, Minor: 9, Patch: 20}, config.Version{Major: 1, Minor: 10}
	assert.Negative(t, older.Compare(newer))
	assert.Positive(t, newer.Compare(older))
	assert.Zero(t, newer.Compare(config.Version{Major: 1, Minor: 10}))
}

func TestClusterSurvivesJSON(t *testing.T) {
	var want, got config.Cluster
	want.Kubernetes.Version = config.Version{Major: 1, Minor: 34, Patch: 3}
	want.APIServer.ShutdownDelay = config.Duration(90 * time.Second)
	want.APIServer.ExtraArgs = map[string]config.Arg{"dropped": nil, "empty": {""}, "repeated": {"a", "b"}}
	text, err := json.Marshal(want)
	require.NoError(t, err)
	require.NoError(t, json.Unmarshal(text, &got))
	assert.Equal(t, want, got)
}

func TestEachComponentFindsItsOwnSettings(t *testing.T) {
	var cluster config.Cluster
	cluster.APIServer.Image, cluster.ControllerManager.Image, cluster.Scheduler.Image, cluster.Etcd.Image = "a", "c", "s", "e"
	for name, image := range map[config.ComponentName]string{
		config.ComponentAPIServer: "a", config.ComponentControllerManager: "c", config.ComponentScheduler: "s",
		config.ComponentEtcd: "e", config.ComponentBalancer: "",
	} {
		assert.Equal(t, image, cluster.Component(name).Image, name)
	}
}
