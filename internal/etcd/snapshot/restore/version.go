package restore

import (
	"context"
	"fmt"
	"os"
	"path/filepath"

	"go.etcd.io/etcd/server/v3/storage/backend"
	"go.etcd.io/etcd/server/v3/storage/datadir"
	"go.etcd.io/etcd/server/v3/storage/schema"
	"go.uber.org/zap"

	"github.com/skeg-project/skeg/internal/etcd/snapshot"
	"github.com/skeg-project/skeg/internal/model/versions"
	"github.com/skeg-project/skeg/pkg/config"
)

// The minors of etcd that skeg runs store the same data. They differ only in the version numbers that they record, and no etcd opens
// data with a higher number than its own. So the linked etcd can restore for any of them, if those numbers are removed.

// minorOf returns the minor of etcd whose data an archive has. etcd states that only since 3.6.
func minorOf(info snapshot.Info) versions.EtcdMinor {
	if version, err := config.ParseVersion(info.EtcdVersion); err == nil {
		return versions.EtcdMinorOf(version)
	}
	return 5
}

// Check returns an error if the archive has data in a format that this skegd does not know.
func Check(info snapshot.Info) error {
	if minor := minorOf(info); minor > versions.NewestEtcd {
		return fmt.Errorf("the snapshot is of etcd %s, and this skegd knows etcd up to %s; restore it with a newer skegd", minor, versions.NewestEtcd)
	}
	return nil
}

// editAnyMinor is edit for data of any minor. The minor that took the snapshot can open the result.
func editAnyMinor(ctx context.Context, dir string, info snapshot.Info, o Options) error {
	own, linked := minorOf(info), versions.EtcdMinorOf(versions.LinkedEtcd)
	if own > linked {
		if err := forgetVersion(dir); err != nil {
			return err
		}
	}
	if err := edit(ctx, dir, info, o); err != nil || own >= linked {
		return err
	}
	return prepareForOlder(dir, o)
}

// forgetVersion removes the version numbers from a data directory's database. The next etcd to run on it records its own.
func forgetVersion(dir string) error {
	database := backend.NewDefaultBackend(zap.NewNop(), datadir.ToBackendFileName(dir))
	tx := database.BatchTx()
	tx.LockOutsideApply()
	tx.UnsafeDelete(schema.Cluster, schema.ClusterClusterVersionKeyName)
	tx.UnsafeDelete(schema.Meta, schema.MetaStorageVersionName)
	tx.Unlock()
	database.ForceCommit()
	return database.Close()
}

// prepareForOlder lets an older etcd open a data directory on which the linked one has run. The log has the linked version too, so the
// directory is built again from its database alone.
func prepareForOlder(dir string, o Options) error {
	if err := forgetVersion(dir); err != nil {
		return err
	}
	database := filepath.Join(filepath.Dir(dir), "edited.db")
	if err := os.Rename(datadir.ToBackendFileName(dir), database); err != nil {
		return err
	}
	if err := os.RemoveAll(dir); err != nil {
		return err
	}
	settings := o.etcdutl(database, dir)
	settings.SkipHashCheck = true // only a snapshot ends in a hash
	return build(settings)
}
