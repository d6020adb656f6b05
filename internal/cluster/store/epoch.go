package store

import (
	"context"

	clientv3 "go.etcd.io/etcd/client/v3"

	"github.com/skeg-project/skeg/internal/model/records"
	"github.com/skeg-project/skeg/internal/model/versions"
)

// ResetForRestore prepares restored data for a new epoch, before any daemon uses it. It deletes the members, their reports, and
// all locks, grants, rollouts and tokens. Removed members stay removed. head is stored, and counts as rolled out. Every value ends
// up sealed with the store's present key.
func (s *Store) ResetForRestore(ctx context.Context, state *records.ClusterState, head *records.Revision, removed map[string]string) error {
	for id, name := range removed {
		if err := s.write(ctx, nil, put(s.codec, removedPrefix+id, name)); err != nil {
			return err
		}
	}
	// The restored Nodes are still cordoned by these updates, so send each update to the stage that uncordons.
	for node, update := range state.NodeUpdates {
		update.Stage, update.Replaced = records.StageReleasing, false
		if err := s.write(ctx, nil, put(s.codec, nodeUpdatePrefix+node, update)); err != nil {
			return err
		}
	}
	baseline := state.Baseline
	baseline.EtcdMinor = head.Etcd().Minor().Stored()
	baseline.Revision, baseline.Version, baseline.Soak = head.Number, head.SettledVersion(), records.Soak{}
	if head.Soaks() { // the soak begins again, since the restore may be meant to undo the upgrade
		baseline.Soak = records.Soak{Version: head.Config.Kubernetes.Version, Began: head.Time}
	}
	ops := append(s.revisionOps(head), put(s.codec, baselineKey, baseline), put(s.codec, floorKey, versions.MinorOf(baseline.Version)))
	ops = append(ops, put(s.codec, etcdFloorKey, baseline.EtcdMinor))
	ops = append(ops, clientv3.OpDelete(vipPrefix, clientv3.WithPrefix()), s.restoredBackupStatus(head))
	for _, prefix := range []string{memberPrefix, onlinePrefix, reportPrefix, grantPrefix, nodeStepPrefix, rolloutPrefix, lockPrefix, tokenPrefix} {
		ops = append(ops, clientv3.OpDelete(prefix, clientv3.WithPrefix()))
	}
	if err := s.write(ctx, nil, ops...); err != nil {
		return err
	}
	_, err := s.resealOnce(ctx, nil)
	return err
}

// PutFormerMember records a member from before a restore, so that it can join again, or be removed.
func (s *Store) PutFormerMember(ctx context.Context, member records.Member) error {
	member.Voter, member.Former = false, !member.Worker() // a worker has no etcd member, so it need not join again
	return s.write(ctx, nil, put(s.codec, memberPrefix+member.Name, member))
}
