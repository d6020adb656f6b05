package versions

import (
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	etcdversion "go.etcd.io/etcd/api/v3/version"

	"github.com/skeg-project/skeg/pkg/config"
)

func etcd(minor, patch int) config.Version { return EtcdMinor(minor).release(patch) }

func TestLinkedEtcdIsTheOneInGoMod(t *testing.T) {
	assert.Equal(t, etcdversion.Version, LinkedEtcd.String())
	require.NoError(t, SupportedEtcd(LinkedEtcd))
	for minor := oldestEtcd; minor <= NewestEtcd; minor++ {
		assert.NoError(t, CheckEtcdMove(minor.release(etcdReleases[minor].preferred), (minor+1).release(0)), "the preferred %s must allow an upgrade", minor)
	}
}

func TestOnlyThePatchReleaseFollowsSkeg(t *testing.T) {
	for _, tc := range []struct {
		declared     Etcd
		linked, want config.Version
	}{
		{Etcd{}, etcd(6, 20), etcd(6, 20)},
		{Etcd{}, etcd(7, 5), etcd(6, 17)},
		{Etcd{Follows: 5}, etcd(6, 17), etcd(5, 37)},
		{Etcd{Follows: 7}, etcd(7, 9), etcd(7, 9)},
		{Etcd{Version: etcd(6, 12)}, etcd(6, 17), etcd(6, 12)},
	} {
		assert.Equal(t, tc.want, tc.declared.Release(tc.linked), "%s on a skegd with %s", tc.declared, tc.linked)
	}
}

func TestEtcdMovesOneMinorAtATimeFromAReleaseThatAllowsIt(t *testing.T) {
	for _, tc := range []struct {
		runs, target config.Version
		want         string
	}{
		{etcd(5, 16), etcd(5, 37), ""},
		{etcd(6, 17), etcd(6, 8), ""},
		{etcd(5, 32), etcd(6, 17), ""},
		{etcd(6, 11), etcd(7, 0), ""},
		{etcd(5, 31), etcd(6, 17), "safe only from 3.5.32 or later; set etcd.version to 3.5.37, then to 3.6.17,"},
		{etcd(6, 8), etcd(7, 5), "safe only from 3.6.11 or later; set etcd.version to 3.6.17, then to 3.7.5,"},
		{etcd(5, 37), etcd(7, 5), "one minor at a time; set etcd.version to 3.6.17, then to 3.7.5,"},
		{etcd(5, 21), etcd(7, 5), "set etcd.version to 3.5.37, then to 3.6.17, then to 3.7.5,"},
		{etcd(6, 0), etcd(5, 37), "cannot be downgraded to 3.5"},
	} {
		if err := CheckEtcdMove(tc.runs, tc.target); tc.want == "" {
			assert.NoError(t, err)
		} else {
			assert.ErrorContains(t, err, tc.want)
		}
	}
}

func TestEtcdImagesAreTaggedAsUpstreamTagsThem(t *testing.T) {
	for want, declared := range map[string]Etcd{
		"3.5.21-0": {Version: etcd(5, 21)}, "v3.5.37": {Follows: 5}, "3.6.4-0": {Version: etcd(6, 4)}, "v3.7.0": {Version: etcd(7, 0)},
	} {
		assert.Equal(t, "repo.example/etcd:"+want, declared.Image("repo.example", ""))
		tagged, named := EtcdInImage(declared.Image("", "host:5000/own") + "@sha256:00")
		assert.True(t, named)
		assert.Equal(t, declared.Release(LinkedEtcd), tagged)
	}
	assert.ErrorContains(t, Etcd{}.CheckOverride("host/etcd:v3.7.0"), "only etcd.version")
	for _, image := range []string{"", "host:5000/etcd", "host/etcd:v3.6.9", "host/etcd:stable"} {
		assert.NoError(t, Etcd{}.CheckOverride(image))
	}
}
