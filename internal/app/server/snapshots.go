package server

import (
	"bufio"
	"os"

	"go.uber.org/zap"

	skegv1 "github.com/skeg-project/skeg/api/skeg/v1"
	"github.com/skeg-project/skeg/internal/app/recovery"
	"github.com/skeg-project/skeg/internal/etcd/snapshot"
)

func (s *server) Snapshot(_ *skegv1.SnapshotRequest, stream skegv1.ClusterService_SnapshotServer) error {
	// With quorum, a linearizable read brings the member up to date first. Without quorum, the snapshot holds whatever the
	// member has.
	if s.etcdConnected(stream.Context()) {
		_, _ = s.Store.Current(stream.Context())
	}
	w := bufio.NewWriterSize(chunkWriter(stream.Send), skegv1.MaxChunk)
	if err := s.Archiver.Write(stream.Context(), w); err != nil {
		return err
	}
	s.Log.Info("sent a snapshot", zap.String("to", callerOf(stream.Context()).name))
	return w.Flush()
}

func (s *server) Restore(stream skegv1.ClusterService_RestoreServer) error {
	return s.restore(stream, false)
}

func (s *server) RestoreOtherCluster(stream skegv1.ClusterService_RestoreOtherClusterServer) error {
	return s.restore(stream, true)
}

func (s *server) restore(stream skegv1.ClusterService_RestoreServer, otherCluster bool) error {
	ctx := stream.Context()
	unlock, err := s.changer.TryLock()
	if err != nil {
		return err
	}
	defer unlock()
	archive, err := os.CreateTemp(s.Dir.Scratch(), "restore-")
	if err != nil {
		return err
	}
	defer os.Remove(archive.Name())
	defer archive.Close()
	if err := receive(stream, archive, snapshot.MaxSize, "a snapshot"); err != nil {
		return err
	}
	cached := s.cachedState(ctx)
	response := &skegv1.RestoreResponse{Node: s.self.Name, SetAside: string(s.Dir.Epoch(s.Seed.Epoch))}
	response.Epoch, err = recovery.Restore(ctx, recovery.Options{
		Dir: s.Dir, Archive: snapshot.File(archive.Name()), Author: callerOf(ctx).name, Node: s.Document.Get(),
		Endpoint: cached.Head.Config.Endpoint, Seed: &s.Seed, CachedState: cached, OtherCluster: otherCluster,
		Warn: func(text string) { response.Warnings = append(response.Warnings, text) },
	})
	if err != nil {
		return err
	}
	s.Log.Warn("restored a snapshot", zap.Int64("epoch", response.GetEpoch()), zap.String("by", callerOf(ctx).name))
	defer s.Reload()
	return stream.SendAndClose(response)
}
