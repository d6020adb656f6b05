//go:build long

package e2e

import (
	"context"
	"fmt"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	clientv3 "go.etcd.io/etcd/client/v3"

	"github.com/skeg-project/skeg/internal/model/versions"
	"github.com/skeg-project/skeg/pkg/resources"
)

// The releases of etcd that test/upstream/etcd.sh builds. The first is kubeadm 1.33's, which may not go straight to 3.6.
const etcdOld35, etcd35, etcd37 = "3.5.21", "3.5.37", "3.7.5"

var etcd36 = versions.LinkedEtcd.String()

func supplyEtcd(t *testing.T) {
	var problems strings.Builder
	build := exec.CommandContext(t.Context(), filepath.Join("..", "upstream", "etcd.sh"))
	build.Stderr = &problems
	output, err := build.Output()
	require.NoError(t, err, &problems)
	dirs := []string{fetched(t, versions.NewestOnCondaForge())}
	for _, release := range []string{etcdOld35, etcd35, etcd37} {
		dirs = append(dirs, filepath.Join(strings.TrimSpace(string(output)), release))
	}
	supply(t, t.TempDir(), dirs...)
}

// etcdVersions returns the releases that `skegctl etcd members` shows, sorted.
func (c cluster) etcdVersions() (releases []string) {
	for _, member := range jsonLines[struct{ Version string }](c, c.ctl("etcd", "members", "-o", "json")) {
		releases = append(releases, member.Version)
	}
	slices.Sort(releases)
	return releases
}

func etcdAt(release string) []string {
	return []string{"patch", "-p", "etcd: {version: " + release + "}"}
}

// writeThroughout puts new keys through every member. The function that it returns stops it, and checks that each member has every
// key whose write was acknowledged.
func (c cluster) writeThroughout(nodes ...string) (check func()) {
	const prefix = "/written/"
	writing, stop := context.WithCancel(c.t.Context())
	acknowledged, failed := make([][]string, len(nodes)), make([]int, len(nodes))
	var writers sync.WaitGroup
	c.t.Cleanup(writers.Wait)
	for i, node := range nodes {
		client := c.etcd(node)
		writers.Go(func() {
			for n := 0; writing.Err() == nil; n++ {
				ctx, cancel := context.WithTimeout(context.Background(), 10*time.Second)
				key := fmt.Sprint(prefix, node, "/", n)
				if _, err := client.Put(ctx, key, key); err == nil {
					acknowledged[i] = append(acknowledged[i], key)
				} else {
					failed[i]++
				}
				cancel()
				time.Sleep(pollStep / 2)
			}
		})
	}
	return func() {
		stop()
		writers.Wait()
		for i, node := range nodes {
			c.t.Logf("%s acknowledged %d writes, and %d failed", node, len(acknowledged[i]), failed[i])
			assert.NotEmpty(c.t, acknowledged[i])
			response, err := c.etcd(node).Get(c.ctx(), prefix, clientv3.WithPrefix())
			require.NoError(c.t, err)
			stored := map[string]string{}
			for _, kv := range response.Kvs {
				stored[string(kv.Key)] = string(kv.Value)
			}
			assert.Empty(c.t, slices.DeleteFunc(slices.Concat(acknowledged...), func(key string) bool { return stored[key] == key }), "writes that %s has lost", node)
		}
	}
}

func TestLongEtcdMovesToTheNextMinorAndLosesNoWrite(t *testing.T) {
	supplyEtcd(t)
	c := up(t, 3, header+"apiServer: {shutdownDelay: 2s}\nrollout: {minReady: 300ms, soak: 1h}\netcd: {version: "+etcdOld35+"}\n")
	checkWrites := c.writeThroughout("n1", "n2", "n3")
	all := func(release string) []string { return slices.Repeat([]string{release}, 3) }
	soak := func(t *testing.T, c cluster) {
		c.ctl(append(etcdAt(etcd36), "--no-wait")...)
		_, snapshot, _ := strings.Cut(c.awaitHold(resources.ReasonEtcdSoaking).Snapshot, ":")
		assert.FileExists(t, snapshot)
		assert.Equal(t, []string{etcd35, etcd36, etcd36}, c.etcdVersions())
	}

	c.step("too old a patch release is refused, and the path that is named works", func(t *testing.T, c cluster) {
		assert.Contains(t, c.refused(2, append(etcdAt(etcd36), "--skip-preflight")...), "set etcd.version to "+etcd35+", then to "+etcd36)
		assert.Equal(t, all(etcdOld35), c.etcdVersions())
		c.ctl(etcdAt(etcd35)...)
		assert.Equal(t, all(etcd35), c.etcdVersions())
	})
	c.step("skipping a minor is refused, and so is a flag that the new one lacks", func(t *testing.T, c cluster) {
		assert.Contains(t, c.refused(2, etcdAt(etcd37)...), "one minor at a time")
		assert.Contains(t, c.refused(2, "patch", "-p", "etcd: {version: "+etcd36+", extraArgs: {enable-v2: false}}"), `no flag "enable-v2"`)
	})
	c.step("an abort before the last member goes back", func(t *testing.T, c cluster) {
		soak(t, c)
		for _, member := range jsonLines[struct{ Name, Version string }](c, c.ctl("etcd", "members", "-o", "json")) {
			if member.Version == etcd35 {
				assert.Contains(t, c.refused(1, "etcd", "rebuild", member.Name), "last member of the old minor")
			}
		}
		c.ctl("rollout", "abort")
		assert.Equal(t, all(etcd35), c.etcdVersions())
	})
	c.step("after the last member there is no way back", func(t *testing.T, c cluster) {
		soak(t, c)
		c.ctl("rollout", "proceed")
		c.eventually(func() bool {
			return get[resources.RolloutSpec](c)[fmt.Sprint(c.head())].Phase == resources.PhaseComplete
		}, "the end of the upgrade")
		assert.Equal(t, all(etcd36), c.etcdVersions())
		assert.Contains(t, c.refused(2, etcdAt(etcd35)...), "cannot downgrade etcd")
		assert.Contains(t, c.refused(2, "rollback"), "cannot downgrade etcd")
		c.healthy()
	})
	checkWrites()
}

func TestLongSnapshotsOfEveryMinorOfEtcdAreRestoredToThatMinor(t *testing.T) {
	supplyEtcd(t)
	c := up(t, 1, header+brisk+"etcd: {version: "+etcd35+"}\n")
	save := func(value string) string {
		archive := filepath.Join(t.TempDir(), "snapshot.tar")
		c.kubectl("apply", "-f", c.write("marker.yaml", configMap("marker", value)))
		c.ctl("etcd", "snapshot", archive)
		return archive
	}
	restore := func(archive, release string) {
		c.ctl("etcd", "restore", archive)
		c.healthy()
		assert.Equal(t, []string{release}, c.etcdVersions())
		assert.Equal(t, release, c.value("marker"))
	}
	c.ctl("patch", "-p", "etcd: {version: null}")
	c.ctl("rollout", "restart", "etcd")
	assert.Equal(t, []string{etcd35}, c.etcdVersions(), "with the field unset, a restart is no upgrade")
	oldest := save(etcd35)
	rehearsed := c.refused(0, "rehearse", "--snapshot", oldest, "-f", c.write("next.yaml", header+brisk+"etcd: {version: "+etcd36+"}\n"))
	assert.Contains(t, rehearsed, "3.5 to "+etcd36)
	c.ctl(etcdAt(etcd36)...)
	c.ctl(etcdAt(etcd37)...)
	c.eventually(func() bool {
		status, err := c.etcd("n1").Status(c.ctx(), "https://"+c.address("n1")+":2379")
		return err == nil && status.StorageVersion == "3.7.0"
	}, "data in the format of 3.7")
	restore(save(etcd37), etcd37)
	restore(oldest, etcd35)
	c.ctl(etcdAt(etcd36)...)
	assert.Equal(t, []string{etcd36}, c.etcdVersions())
}
