package metrics

import (
	"time"

	"github.com/skeg-project/skeg/internal/model/records"
)

// Metrics about the uploads of snapshots. They are absent if none are configured.
var (
	backupTaken   = describe("skeg_backup_last_timestamp_seconds", "When the newest uploaded snapshot was taken.")
	backupSize    = describe("skeg_backup_last_size_bytes", "The size of the newest uploaded snapshot.")
	backupFailing = describe("skeg_backup_failing", "1 if the last upload failed, or old backups could not be deleted after it.")
	backupStale   = describe("skeg_backup_stale", "1 if a whole scheduled upload has been missed.")
)

func collectBackups(out samples, cluster *records.ClusterState) {
	status, wanted := cluster.Backups()
	if !wanted {
		return
	}
	if !status.Taken.IsZero() {
		out.gauge(backupTaken, timestamp(status.Taken))
		out.gauge(backupSize, float64(status.Size))
	}
	out.gauge(backupFailing, boolValue(status.Failing() || status.PruneError != ""))
	out.gauge(backupStale, boolValue(status.Stale(cluster.Head.Config.Etcd.Snapshots.Every.Std(), time.Now())))
}
