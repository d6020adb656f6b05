// Package restore turns a snapshot archive into the data directory of a new etcd cluster of one member.
//
// It touches that directory and a working directory beside it. It opens no network connection or port.
package restore

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"

	clientv3 "go.etcd.io/etcd/client/v3"
	etcdutl "go.etcd.io/etcd/etcdutl/v3/snapshot"
	"go.uber.org/zap"

	"github.com/skeg-project/skeg/internal/etcd/snapshot"
	"github.com/skeg-project/skeg/internal/pkg/atomicfile"
)

// revisionBump puts the restored revision beyond any that a client saw after the snapshot was taken. The earlier revisions
// are marked as compacted, so every watcher has to list again and drops its stale cache.
const revisionBump = 1_000_000_000

// Options describe the new member.
type Options struct {
	// DataDir must be absent or empty.
	DataDir       string
	Name, PeerURL string
	// ClusterToken must be new. It gives the cluster another ID, which keeps the old members out.
	ClusterToken string
	// Edit, if set, changes the restored data before any other client can see it.
	Edit func(context.Context, *clientv3.Client, snapshot.Info) error
}

// Restore verifies the archive before it touches anything, and then builds the data directory.
// The directory appears only once it is complete and edited, so neither an error nor a crash leaves a partial one.
func Restore(ctx context.Context, archive snapshot.Archive, o Options) (snapshot.Info, error) {
	info, err := restore(ctx, archive, o)
	if err != nil {
		return snapshot.Info{}, fmt.Errorf("restore %s: %w", archive, err)
	}
	return info, nil
}

func restore(ctx context.Context, archive snapshot.Archive, o Options) (snapshot.Info, error) {
	if o.DataDir == "" || o.Name == "" || o.PeerURL == "" || o.ClusterToken == "" {
		return snapshot.Info{}, errors.New("the new member needs a data directory, a name, a peer URL and a cluster token")
	}
	o.DataDir = filepath.Clean(o.DataDir)
	info, err := snapshot.VerifyArchive(archive)
	if err != nil {
		return info, err
	}
	if err := Check(info); err != nil {
		return info, err
	}
	if entries, err := os.ReadDir(o.DataDir); len(entries) > 0 {
		return info, fmt.Errorf("%s is not empty: move it aside first", o.DataDir)
	} else if err != nil && !errors.Is(err, fs.ErrNotExist) {
		return info, err
	}

	// The name is fixed, so that the next attempt cleans up after an attempt that was killed.
	work := o.DataDir + ".restoring"
	if err := errors.Join(os.RemoveAll(work), os.MkdirAll(work, 0o700)); err != nil {
		return info, err
	}
	defer os.RemoveAll(work)
	staged := filepath.Join(work, "data")
	if err := unpack(archive, filepath.Join(work, "etcd.db"), staged, o); err != nil {
		return info, err
	}
	if err := ctx.Err(); err != nil {
		return info, err
	}
	if o.Edit != nil {
		if err := editAnyMinor(ctx, staged, info, o); err != nil {
			return info, fmt.Errorf("edit the restored data: %w", err)
		}
	}
	return info, install(staged, o.DataDir)
}

// unpack builds a data directory at the path staged. It first extracts etcd's snapshot to the temporary file database.
func unpack(archive snapshot.Archive, database, staged string, o Options) error {
	in, err := archive.Open()
	if err != nil {
		return err
	}
	defer in.Close()
	out, err := os.OpenFile(database, os.O_WRONLY|os.O_CREATE|os.O_EXCL, 0o600)
	if err != nil {
		return err
	}
	defer os.Remove(database)
	_, err = snapshot.Extract(in, out)
	if err = errors.Join(err, out.Close()); err != nil {
		return err
	}
	settings := o.etcdutl(database, staged)
	settings.RevisionBump, settings.MarkCompacted = revisionBump, true
	return build(settings)
}

func build(settings etcdutl.RestoreConfig) error {
	return etcdutl.NewV3(zap.NewNop()).Restore(settings)
}

// etcdutl returns the settings that build the new member's directory from a database.
func (o Options) etcdutl(database, dir string) etcdutl.RestoreConfig {
	return etcdutl.RestoreConfig{
		SnapshotPath:        database,
		OutputDataDir:       dir,
		Name:                o.Name,
		PeerURLs:            []string{o.PeerURL},
		InitialCluster:      o.Name + "=" + o.PeerURL,
		InitialClusterToken: o.ClusterToken,
	}
}

// install moves the finished directory into place, durably.
func install(staged, dataDir string) error {
	err := filepath.WalkDir(staged, func(path string, _ fs.DirEntry, err error) error {
		if err != nil {
			return err
		}
		return atomicfile.Sync(path)
	})
	if err != nil {
		return err
	}
	if err := os.Remove(dataDir); err != nil && !errors.Is(err, fs.ErrNotExist) {
		return err
	}
	if err := os.Rename(staged, dataDir); err != nil {
		return err
	}
	if err := atomicfile.Sync(filepath.Dir(dataDir)); err != nil {
		return errors.Join(err, os.RemoveAll(dataDir))
	}
	return nil
}
