package server

import (
	"bufio"
	"errors"
	"fmt"
	"time"

	"go.uber.org/zap"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	skegv1 "github.com/skeg-project/skeg/api/skeg/v1"
	"github.com/skeg-project/skeg/internal/etcd/backup"
	"github.com/skeg-project/skeg/internal/model/records"
)

// EncryptedSnapshot is a call of its own, and not a field of Snapshot's request, which an older daemon would ignore.
func (s *server) EncryptedSnapshot(_ *skegv1.EncryptedSnapshotRequest, stream skegv1.ClusterService_EncryptedSnapshotServer) error {
	ctx := stream.Context()
	head := s.cachedState(ctx).Head
	if s.etcdConnected(ctx) {
		if state, err := s.Store.Current(ctx); err == nil && state.Head != nil {
			head = state.Head // a recipient that has just been removed must not be used
		}
	}
	recipients := head.Config.Etcd.Snapshots.EncryptTo.Items()
	if len(recipients) == 0 {
		return failedPrecondition(errors.New("the cluster has no recipient to encrypt to; an admin can add one to etcd.snapshots.encryptTo"))
	}
	// Each snapshot takes room on the node's disk until its caller has read it.
	if !s.encrypting.TryLock() {
		return status.Errorf(codes.ResourceExhausted, "%s is sending another encrypted snapshot; try again when that has ended", s.self.Name)
	}
	defer s.encrypting.Unlock()
	w := bufio.NewWriterSize(chunkWriter(stream.Send), skegv1.MaxChunk)
	encrypted, err := backup.Encrypt(w, recipients)
	if err != nil {
		return err
	}
	if err := s.Archiver.Write(ctx, encrypted); err != nil {
		return err
	}
	if err := encrypted.Close(); err != nil {
		return err
	}
	s.Log.Info("sent an encrypted snapshot", zap.String("to", callerOf(ctx).name))
	return w.Flush()
}

// backups warns of uploads that fail, or that have stopped.
func (w *warnings) backups(state *records.ClusterState, now time.Time, quote func(string) string) {
	const subject = "backups"
	uploads, wanted := state.Backups()
	if !wanted {
		return
	}
	switch failure := uploads.Failure; {
	case failure.Full:
		w.add(failure.Node, subject, "the last upload found no room, and no backup was deleted; make room, or raise the quota: "+quote(failure.Error))
	case uploads.Failing():
		w.add(failure.Node, subject, "the last upload failed: "+quote(failure.Error))
	case uploads.PruneError != "":
		w.add("", subject, "old backups could not be deleted: "+quote(uploads.PruneError))
	}
	switch every := state.Head.Config.Etcd.Snapshots.Every; {
	case !uploads.Stale(every.Std(), now):
	case uploads.Taken.IsZero():
		w.add("", subject, fmt.Sprintf("no snapshot has been uploaded since %s, though one is due every %s", uploads.Since.UTC().Format(time.RFC3339), every))
	default:
		w.add("", subject, fmt.Sprintf("the newest uploaded snapshot is from %s, though one is due every %s", uploads.Taken.UTC().Format(time.RFC3339), every))
	}
}
