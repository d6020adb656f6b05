package snapshot_test

import (
	"archive/tar"
	"bytes"
	"context"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"testing"
	"testing/iotest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	clientv3 "go.etcd.io/etcd/client/v3"

	"github.com/skeg-project/skeg/internal/etcd/snapshot"
	"github.com/skeg-project/skeg/internal/pki/pki"
	"github.com/skeg-project/skeg/internal/testing/etcdtest"
)

func newInfo(t *testing.T) snapshot.Info {
	t.Helper()
	taken := time.Date(2030, 1, 2, 3, 4, 5, 678_000_000, time.UTC)
	roots, err := pki.NewRoots(taken)
	require.NoError(t, err)
	return snapshot.Info{Cluster: "prod", ClusterID: "c0ffee", Taken: taken, Roots: roots}
}

func write(t *testing.T, client *clientv3.Client, info snapshot.Info) []byte {
	t.Helper()
	var archive bytes.Buffer
	tmp := t.TempDir()
	require.NoError(t, snapshot.Write(t.Context(), &archive, client, info, tmp))
	assert.Empty(t, names(t, tmp))
	return archive.Bytes()
}

func names(t *testing.T, dir string) []string {
	t.Helper()
	found, err := fs.Glob(os.DirFS(dir), "*")
	require.NoError(t, err)
	return found
}

func verify(archive []byte) error {
	_, err := snapshot.Verify(bytes.NewReader(archive))
	return err
}

type fullDisk struct{}

func (fullDisk) Write([]byte) (int, error) { return 0, syscall.ENOSPC }

func TestArchive(t *testing.T) {
	t.Parallel()
	want := newInfo(t)
	archive := write(t, etcdtest.Start(t), want)
	var database bytes.Buffer
	got, err := snapshot.Extract(iotest.OneByteReader(bytes.NewReader(archive)), &database)
	require.NoError(t, err)

	t.Run("describes itself", func(t *testing.T) {
		want.Format, want.DatabaseSize, want.EtcdVersion = 1, int64(database.Len()), got.EtcdVersion
		assert.Equal(t, want, got)
	})
	t.Run("is refused when truncated at any byte", func(t *testing.T) {
		for i := range archive {
			err := verify(archive[:i])
			require.ErrorIs(t, err, snapshot.ErrInvalid, "at byte %d", i)
			require.ErrorContains(t, err, "truncated", "at byte %d", i)
		}
	})
	t.Run("is refused when damaged at any byte", func(t *testing.T) {
		for i := range archive {
			damaged := slices.Clone(archive)
			damaged[i] ^= 1 << (i % 8)
			require.ErrorIs(t, verify(damaged), snapshot.ErrInvalid, "at byte %d", i)
		}
		assert.ErrorContains(t, verify(append(slices.Clone(archive), 0)), "data follows its end")
	})
	t.Run("is told from other files", func(t *testing.T) {
		assert.ErrorContains(t, verify(database.Bytes()), "bare etcd database")
		assert.ErrorContains(t, verify([]byte("kind: Cluster\n")), "not a file from")
	})
	t.Run("is not blamed for a failing disk", func(t *testing.T) {
		_, err := snapshot.Verify(io.MultiReader(bytes.NewReader(archive[:2000]), iotest.ErrReader(syscall.EIO)))
		assert.ErrorIs(t, err, syscall.EIO)
		assert.NotErrorIs(t, err, snapshot.ErrInvalid)
		_, err = snapshot.Extract(bytes.NewReader(archive), fullDisk{})
		assert.ErrorIs(t, err, syscall.ENOSPC)
		assert.NotErrorIs(t, err, snapshot.ErrInvalid)
	})
}

func TestANewerFormatAsksForANewerSkeg(t *testing.T) {
	const info = `{"roots": [], "format": 3}`
	var archive bytes.Buffer
	w := tar.NewWriter(&archive)
	require.NoError(t, w.WriteHeader(&tar.Header{Name: "skeg-snapshot.json", Size: int64(len(info))}))
	_, err := io.WriteString(w, info)
	require.NoError(t, err)
	require.NoError(t, w.Close())
	assert.ErrorContains(t, verify(archive.Bytes()), "format 3, and this version of skeg reads up to 2")
}

func TestASnapshotNeedsNoQuorum(t *testing.T) {
	t.Parallel()
	nodes := etcdtest.StartCluster(t, 2)
	client, value := nodes[0].Client(), strings.Repeat("acknowledged", 100_000)
	for range 3 {
		_, err := client.Put(t.Context(), "key", value)
		require.NoError(t, err)
	}
	nodes[1].Stop()
	var database bytes.Buffer
	_, err := snapshot.Extract(bytes.NewReader(write(t, client, newInfo(t))), &database)
	require.NoError(t, err)
	assert.True(t, bytes.Contains(database.Bytes(), []byte(value)))
}

func TestAnArchiveFromTheFutureIsNotTheLatestAndIsDeletedFirst(t *testing.T) {
	t.Parallel()
	dir, info := t.TempDir(), newInfo(t)
	info.Taken = time.Now().UTC().Truncate(time.Second).Add(-time.Hour)
	past, future := info.Taken.Add(-time.Hour), info.Taken.AddDate(1, 0, 0)
	for _, at := range []time.Time{past, future} {
		require.NoError(t, os.WriteFile(snapshot.Path(dir, at), nil, 0o600))
	}
	latest, _ := snapshot.Latest(dir)
	assert.Equal(t, past, latest)

	_, err := snapshot.Save(t.Context(), dir, 2, etcdtest.Start(t), info)
	require.NoError(t, err)
	assert.FileExists(t, snapshot.Path(dir, past))
	assert.NoFileExists(t, snapshot.Path(dir, future))
}

func TestSaveKeepsTheNewestAndDeletesOnlyItsOwn(t *testing.T) {
	t.Parallel()
	client, dir, info := etcdtest.Start(t), t.TempDir(), newInfo(t)
	info.Taken = time.Date(2020, 1, 2, 3, 4, 5, 678_000_000, time.UTC)
	foreign := []string{"notes.tmp", "snapshot-before-upgrade.tar", "snapshot-20200101T000000.000Z.tar.keep"}
	for _, name := range append(foreign, ".skeg-snapshot-123.tmp") {
		require.NoError(t, os.WriteFile(filepath.Join(dir, name), nil, 0o600))
	}
	_, found := snapshot.Latest(dir)
	assert.False(t, found)
	save := func(after time.Duration, spare ...string) string {
		info.Taken = info.Taken.Add(after)
		path, err := snapshot.Save(t.Context(), dir, 2, client, info, spare...)
		require.NoError(t, err)
		archive, err := os.ReadFile(path)
		require.NoError(t, err)
		require.NoError(t, verify(archive))
		stat, err := os.Stat(path)
		require.NoError(t, err)
		assert.Equal(t, fs.FileMode(0o600), stat.Mode())
		return stat.Name()
	}

	ofUpgrade := filepath.Join(dir, save(0))
	for range 2 {
		save(time.Hour, ofUpgrade)
	}
	assert.FileExists(t, ofUpgrade)
	second, third := save(time.Hour), save(time.Hour)
	assert.ElementsMatch(t, append(foreign, second, third), names(t, dir))
	latest, found := snapshot.Latest(dir)
	assert.True(t, found)
	assert.Equal(t, info.Taken, latest)

	kept := append(slices.Clone(foreign), third, save(-24*time.Hour))
	assert.ElementsMatch(t, kept, names(t, dir), "after the clock was set back")

	cancelled, cancel := context.WithCancel(t.Context())
	cancel()
	_, err := snapshot.Save(cancelled, dir, 1, client, newInfo(t))
	assert.ErrorIs(t, err, context.Canceled)
	_, err = snapshot.Save(t.Context(), dir, 1, client, snapshot.Info{})
	assert.ErrorContains(t, err, "root secrets")
	_, err = snapshot.Save(t.Context(), dir, 0, client, info)
	assert.ErrorContains(t, err, "at least one")
	assert.ElementsMatch(t, kept, names(t, dir), "after failures")
}

func TestAnArchiveHasEveryKeyInForceAndTheOldestFormatThatHoldsThem(t *testing.T) {
	client := etcdtest.Start(t)
	for scope, formatAfterwards := range map[pki.Scope]int{pki.ScopeCA: 1, pki.ScopeEncryptionKey: 2} {
		info := newInfo(t)
		ring := pki.FirstKeyring(info.Roots)
		to, err := ring.Sets[0].Replace(scope, 1, time.Now())
		require.NoError(t, err)
		ring.Sets = append(ring.Sets, to)
		trust := ring.Rotation.Begin(scope, ring.Sets[0].Public(), to.Public(), false, 2, time.Unix(0, 0).UTC())
		for rotation, format := range map[*pki.Rotation]int{trust.Next(3): 2, trust.Next(3).Next(4).Next(5): formatAfterwards} {
			keys, err := ring.At(rotation.Since, rotation).Keys()
			require.NoError(t, err)
			info.SetKeys(keys)
			read, err := snapshot.Verify(bytes.NewReader(write(t, client, info)))
			require.NoError(t, err)
			assert.Equal(t, format, read.Format, "%s in %s", scope, rotation.Phase)
			carried, err := read.Keys()
			require.NoError(t, err)
			assert.Equal(t, keys, carried)
		}
	}
}
