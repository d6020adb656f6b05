package store

import (
	"context"

	clientv3 "go.etcd.io/etcd/client/v3"

	"github.com/skeg-project/skeg/internal/model/records"
)

// PutBackupStatus records how the uploads of snapshots are going.
func (f *Fence) PutBackupStatus(ctx context.Context, status records.BackupStatus) error {
	return f.store.write(ctx, []clientv3.Cmp{f.held()}, put(f.store.codec, backupKey, status))
}

// restoredBackupStatus replaces the old epoch's status, whose backups are not the new epoch's.
func (s *Store) restoredBackupStatus(head *records.Revision) clientv3.Op {
	return put(s.codec, backupKey, records.BackupStatus{Target: records.BackupTarget(head.Config.Etcd.Snapshots), Since: head.Time, Restored: true})
}
