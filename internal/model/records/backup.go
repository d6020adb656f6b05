package records

import (
	"time"

	"github.com/skeg-project/skeg/internal/pkg/digest"
	"github.com/skeg-project/skeg/pkg/config"
)

// LockBackups is held by the node that uploads snapshots.
const LockBackups Lock = "backups"

// minBackupGrace leaves time for another node to take over, however short the interval between snapshots is.
const minBackupGrace = time.Minute

// BackupStatus says how the uploads of snapshots are going.
type BackupStatus struct {
	// Target is the BackupTarget that the other fields are about, and Since is when it came into force.
	Target string    `json:"target"`
	Since  time.Time `json:"since"`
	// Restored is set if the target came with a restore. The first upload then waits for a scheduled snapshot, so that a copy
	// which lives only for a drill adds nothing to the original's backups.
	Restored bool `json:"restored,omitempty"`
	// Taken and Size describe the newest complete backup.
	Taken time.Time `json:"taken,omitzero"`
	Size  int64     `json:"size,omitempty"`
	// Failure is set if the last upload failed.
	Failure BackupFailure `json:"failure,omitzero"`
	// PruneError is set if old backups could not be deleted after the newest one.
	PruneError string `json:"pruneError,omitempty"`
}

// BackupFailure is an upload that failed.
type BackupFailure struct {
	Node string    `json:"node"`
	At   time.Time `json:"at"`
	// Revision is the revision whose settings were used.
	Revision int64  `json:"revision"`
	Error    string `json:"error"`
	// Full is set if the bucket or the file system had no room.
	Full bool `json:"full,omitempty"`
}

// BackupTarget identifies where backups go, and who can read them. It covers no secret.
func BackupTarget(s config.Snapshots) string {
	return digest.Of(append([]string{s.Upload.URL, s.Upload.Endpoint}, s.EncryptTo.Items()...))
}

// Backups returns the status of the uploads that the head asks for. It reports false if the head asks for none.
func (s *ClusterState) Backups() (BackupStatus, bool) {
	if s.Head == nil || s.Head.Config.Etcd.Snapshots.Upload.URL == "" {
		return BackupStatus{}, false
	}
	if target := BackupTarget(s.Head.Config.Etcd.Snapshots); target != s.Backup.Target {
		return BackupStatus{Target: target, Since: s.Head.Time}, true
	}
	return s.Backup, true
}

// Failing reports whether the last upload failed.
func (b BackupStatus) Failing() bool { return b.Failure.Error != "" }

// Stale reports whether a whole scheduled backup has been missed. A time far in the future counts too, since it proves nothing.
func (b BackupStatus) Stale(every time.Duration, now time.Time) bool {
	last := b.Taken
	if last.IsZero() {
		last = b.Since
	}
	return now.Sub(last).Abs() > every+max(every, minBackupGrace)
}
