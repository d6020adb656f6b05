package etcd

import (
	"context"
	"errors"
	"fmt"
	"os"
	"slices"
	"time"

	"go.uber.org/zap"

	"github.com/skeg-project/skeg/internal/cluster/store"
	"github.com/skeg-project/skeg/internal/controllers/reconcile"
	"github.com/skeg-project/skeg/internal/controllers/unlisted"
	"github.com/skeg-project/skeg/internal/etcd/backup"
	"github.com/skeg-project/skeg/internal/etcd/snapshot"
	"github.com/skeg-project/skeg/internal/model/backupurl"
	"github.com/skeg-project/skeg/internal/model/records"
	"github.com/skeg-project/skeg/internal/pkg/scrub"
	"github.com/skeg-project/skeg/pkg/config"
)

const (
	uploadRetry   = time.Minute
	uploadTimeout = 2 * time.Hour
	// maxUploadError bounds what a server's answer can add to the cluster's state.
	maxUploadError = 1000
)

// Uploads sends this node's snapshots to etcd.snapshots.upload, while the node holds the lock. After a failure it gives the lock
// up, because the fault may be this node's alone.
func Uploads(s *store.Store, archiver *Archiver, node string) reconcile.Controller {
	return reconcile.Controller{
		ID:             "etcd.Uploads",
		Reads:          []reconcile.Kind{reconcile.Of[unlisted.ClusterState](), reconcile.Of[unlisted.SnapshotStatus]()},
		ReadsExternal:  []reconcile.External{reconcile.Disk, reconcile.EtcdAdmin, reconcile.EtcdKeys},
		WritesExternal: []reconcile.External{reconcile.Backups, reconcile.Disk, reconcile.EtcdKeys},
		Body: reconcile.Holding(s, records.LockBackups, node, func(ctx context.Context, rt reconcile.Runtime, fence *store.Fence) error {
			ctx, giveUp := context.WithCancelCause(ctx)
			defer giveUp(nil)
			u := uploader{store: s, fence: fence, archiver: archiver, node: node, log: rt.Log}
			reconcile.Loop(func(ctx context.Context, rt reconcile.Runtime) (time.Duration, error) {
				again, err := u.reconcile(ctx, rt)
				if err != nil {
					giveUp(err)
				}
				return again, err
			})(ctx, rt)
			return context.Cause(ctx)
		}),
	}
}

type uploader struct {
	store    *store.Store
	fence    *store.Fence
	archiver *Archiver
	node     string
	log      *zap.Logger
}

// uploadPlan is what the holder of the lock does next. The zero value is to wait for the next snapshot.
type uploadPlan struct {
	wait time.Duration
	// upload sends the node's newest snapshot. If save is set, a new one is taken first.
	upload, save bool
}

// planUpload decides from the time of the node's newest snapshot, which is zero if the node has none of this epoch.
func planUpload(status records.BackupStatus, head *records.Revision, latest, now time.Time) uploadPlan {
	if failure := status.Failure; status.Failing() && failure.Revision == head.Number {
		pause := min(uploadRetry, head.Config.Etcd.Snapshots.Every.Std())
		if waited := now.Sub(failure.At).Abs(); waited < pause {
			return uploadPlan{wait: pause - waited}
		}
	}
	// A time in the future was recorded by a clock that was wrong, and must not hold later backups back.
	follows := func(t time.Time) bool { return latest.After(t) || t.After(now) && !latest.Equal(t) }
	switch {
	case !latest.IsZero() && follows(status.Since) && follows(status.Taken):
		return uploadPlan{upload: true}
	case status.Failing(), status.Taken.IsZero() && !status.Restored:
		// The operator learns at once whether new settings work.
		return uploadPlan{upload: true, save: true}
	default:
		return uploadPlan{}
	}
}

func (u uploader) reconcile(ctx context.Context, rt reconcile.Runtime) (time.Duration, error) {
	state, _ := u.store.Latest()
	status, wanted := state.Backups()
	if !wanted {
		return 0, nil
	}
	latest, _ := snapshot.Latest(u.archiver.Dir.Snapshots())
	if created := u.archiver.Seed.Created; latest.Before(created) && !created.After(time.Now()) {
		latest = time.Time{} // it is from before a restore
	}
	if scheduled, _ := reconcile.Current[unlisted.SnapshotStatus](ctx, rt); status.Restored && status.Taken.IsZero() && scheduled.Path == "" {
		latest = time.Time{} // a copy that only tries an upgrade takes a snapshot too
	}
	plan := planUpload(status, state.Head, latest, time.Now())
	if !plan.upload {
		return plan.wait, nil
	}
	if status.Target != state.Backup.Target {
		// Otherwise each later revision would move Since, and could hide that no upload ends.
		return time.Millisecond, u.record(ctx, status)
	}

	attempt, cancel := u.whileSettingsHold(ctx, state.Head.Config.Etcd.Snapshots)
	defer cancel()
	err := u.upload(attempt, state, plan.save, latest, &status)
	switch {
	case err == nil:
		return 0, u.record(ctx, status)
	case errors.Is(attempt.Err(), context.Canceled):
		return time.Millisecond, nil
	}
	status.Failure = records.BackupFailure{
		Node: u.node, At: time.Now().UTC(), Revision: state.Head.Number,
		Error: describeUploadError(err, state.Head.Config.Etcd.Snapshots.Upload), Full: errors.Is(err, backup.ErrFull),
	}
	return 0, errors.Join(errors.New(status.Failure.Error), u.record(ctx, status))
}

// record returns once the store's state has the status, so that the next pass cannot repeat an upload.
func (u uploader) record(ctx context.Context, status records.BackupStatus) error {
	if err := u.fence.PutBackupStatus(ctx, status); err != nil {
		return err
	}
	_, err := u.store.Current(ctx)
	return err
}

// whileSettingsHold returns a context that ends when the settings change, so that a correction need not wait for a server that hangs.
func (u uploader) whileSettingsHold(ctx context.Context, settings config.Snapshots) (context.Context, context.CancelFunc) {
	ctx, cancel := context.WithTimeout(ctx, uploadTimeout)
	go func() {
		for state := range u.store.States(ctx) {
			if now := state.Head.Config.Etcd.Snapshots; now.Upload != settings.Upload || !slices.Equal(now.EncryptTo.Items(), settings.EncryptTo.Items()) {
				cancel()
			}
		}
	}()
	return ctx, cancel
}

// upload sends the snapshot of the given time, or a new one, and then deletes old backups. It notes a success in status.
func (u uploader) upload(ctx context.Context, state *records.ClusterState, save bool, taken time.Time, status *records.BackupStatus) error {
	settings, seed, dir := state.Head.Config.Etcd.Snapshots, u.archiver.Seed, u.archiver.Dir.Snapshots()
	to, err := openStore(settings.Upload)
	if err != nil {
		return err
	}
	if save {
		path, err := u.archiver.Save(ctx, state)
		if path == "" {
			return err
		}
		taken = snapshot.TakenOf(path)
	}
	file, err := os.Open(snapshot.Path(dir, taken))
	if err != nil {
		return err
	}
	defer file.Close()
	sender := backup.Uploader{
		Store: to, Origin: backup.Origin{Cluster: state.Head.Config.Name, ClusterID: seed.ClusterID, Epoch: seed.Epoch},
		Recipients: settings.EncryptTo.Items(), Unencrypted: settings.Upload.Unencrypted, Keep: settings.Upload.Keep,
	}
	entry, err := sender.Upload(ctx, file, taken)
	if err != nil {
		return err
	}
	u.log.Info("uploaded a snapshot", zap.String("url", to.URL(entry.Name())), zap.Int64("bytes", entry.Size))
	status.Taken, status.Size, status.Failure, status.PruneError = entry.Taken, entry.Size, records.BackupFailure{}, ""
	if err := sender.Prune(ctx, entry); err != nil && !errors.Is(err, context.Canceled) {
		status.PruneError = describeUploadError(err, settings.Upload)
		u.log.Warn("could not delete old backups", zap.String("error", status.PruneError))
	}
	return nil
}

func openStore(u config.Upload) (backup.Store, error) {
	at, err := backupurl.Parse(u.URL)
	if err != nil {
		return nil, fmt.Errorf("etcd.snapshots.upload.url %w", err)
	}
	return backup.NewStore(at, backup.S3Options{
		Endpoint: u.Endpoint, Region: u.Region, CA: u.CA, AccessKeyID: u.AccessKeyID, SecretAccessKey: u.SecretAccessKey, InstanceRole: u.InstanceRole,
	})
}

// describeUploadError leaves out the credentials, which a server may quote.
func describeUploadError(err error, u config.Upload) string {
	secrets := scrub.New()
	for _, secret := range []string{u.AccessKeyID, u.SecretAccessKey, os.Getenv("AWS_ACCESS_KEY_ID"), os.Getenv("AWS_SECRET_ACCESS_KEY"), os.Getenv("AWS_SESSION_TOKEN")} {
		if secret != "" {
			secrets.Add(secret)
		}
	}
	return fmt.Sprintf("%.*s", maxUploadError, secrets.Text(err.Error()))
}
