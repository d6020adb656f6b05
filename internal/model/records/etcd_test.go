package records_test

import (
	"encoding/json"
	"net/netip"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/skeg-project/skeg/internal/model/records"
	"github.com/skeg-project/skeg/internal/model/staticpod"
	"github.com/skeg-project/skeg/pkg/config"
)

func TestANewerSkegdNeverTurnsARestartOfEtcdIntoAnUpgrade(t *testing.T) {
	// As release 9cf38a6 stores a revision: without any word of etcd's version.
	const first = `{"number":3,"config":{"kubernetes":{"version":"1.34.3","imageRepository":"registry.k8s.io"}},"restarts":{"etcd":3}}`
	for _, tc := range []struct {
		stored, linked string
		want, image    string
		interval       string
	}{
		{first, "3.6.20", "3.6.20", "", "--watch-progress"},
		{first, "3.7.5", "3.6.17", "/etcd:3.6.8-0", "--watch-progress"},
		{`{"etcdMinor":5}`, "3.6.17", "3.5.37", "/etcd:v3.5.37", "--experimental-watch-progress"},
		{`{"etcdMinor":7}`, "3.7.9", "3.7.9", "", "--watch-progress"},
		{`{"config":{"etcd":{"version":"3.6.17"}}}`, "3.6.17", "3.6.17", "", "--watch-progress"},
		{`{"config":{"etcd":{"version":"3.6.17"}}}`, "3.6.20", "3.6.17", "/etcd:v3.6.17", "--watch-progress"},
	} {
		var revision records.Revision
		require.NoError(t, json.Unmarshal([]byte(tc.stored), &revision))
		for _, executor := range []config.Executor{config.ExecutorProcess, config.ExecutorKubelet} {
			node := &config.Node{Name: "n1", Address: netip.MustParseAddr("192.0.2.1"), Executor: executor}
			host := staticpod.Host{Node: node, Build: "new", Copies: "/bin", EtcdVersion: tc.linked}
			pod := staticpod.Render(revision.Settings(config.ComponentEtcd), config.Component{}, host).Pod
			_, linked := pod.Annotations[staticpod.BuildAnnotation]
			assert.Equal(t, tc.image == "", linked, "%s on %s with %s", tc.stored, executor, tc.linked)
			assert.Contains(t, pod.Spec.Containers[0].Args, tc.interval+"-notify-interval=5s")
			if executor == config.ExecutorKubelet && !linked {
				assert.Contains(t, pod.Spec.Containers[0].Image, tc.image)
			} else {
				assert.Equal(t, tc.want, pod.Annotations[staticpod.VersionAnnotation])
			}
		}
	}
}
