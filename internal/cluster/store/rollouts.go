package store

import (
	"cmp"
	"context"
	"maps"
	"slices"

	clientv3 "go.etcd.io/etcd/client/v3"

	"github.com/skeg-project/skeg/internal/model/records"
)

// CommitDecision writes the leader's decision, or returns ErrStale.
func (f *Fence) CommitDecision(ctx context.Context, state *records.ClusterState, d records.Decision) error {
	return f.store.commitDecision(ctx, state, d, f.held())
}

// CommitOperatorDecision writes an operator's decision, or returns ErrStale.
func (s *Store) CommitOperatorDecision(ctx context.Context, state *records.ClusterState, d records.Decision) error {
	return s.commitDecision(ctx, state, d)
}

// These keep a transaction within etcd's limits on operations and on size. A worker takes up to four operations.
const workersPerWrite, bytesPerWrite = 24, 512 << 10

// commitDecision writes all that concerns the rollouts and the control plane in one transaction, with as many workers' changes as
// fit. The other workers follow in more transactions. Each worker's change is whole, and the leader decides again on those that are
// not written.
func (s *Store) commitDecision(ctx context.Context, state *records.ClusterState, d records.Decision, fence ...clientv3.Cmp) (err error) {
	ops, byNode, controlPlane := s.clusterOps(d), s.nodeOps(d), state.ControlPlane()
	for _, member := range controlPlane {
		ops = append(ops, byNode[member.Name]...)
		delete(byNode, member.Name)
	}
	at := *state
	for workers := slices.Sorted(maps.Keys(byNode)); err == nil && len(ops)+len(workers) > 0; ops = nil {
		conditions := slices.Concat(fence, undecided(&at, controlPlane))
		for n := 0; len(workers) > 0 && n < workersPerWrite && (len(ops) == 0 || sizeOf(ops)+sizeOf(byNode[workers[0]]) < bytesPerWrite); n++ {
			conditions = append(conditions, keyUnchanged(state, removedPrefix+state.Members[workers[0]].ID), keyUnchanged(state, memberPrefix+workers[0]))
			ops, workers = append(ops, byNode[workers[0]]...), workers[1:]
		}
		at.EtcdRevision, err = s.writeAt(ctx, conditions, append(ops, put(s.codec, decidedKey, true))...)
		at.Head = cmp.Or(d.Revision, at.Head)
	}
	return err
}

// undecided is the condition that nothing which a decision's safety rests on has changed since the state was read: no revision, no
// other decision, no lock or claim, and no report of a control-plane node. A node that joins the control plane takes a lock first.
// Workers' reports are left out. A worker can fail just after a decision as well as just before it.
func undecided(state *records.ClusterState, controlPlane []records.Member) []clientv3.Cmp {
	conditions := []clientv3.Cmp{stillHead(state)}
	for _, prefix := range []string{decidedKey, rolloutPrefix, baselineKey, floorKey, etcdFloorKey, lockPrefix} {
		conditions = append(conditions, unchanged(state, prefix))
	}
	for _, member := range controlPlane {
		conditions = append(conditions, keyUnchanged(state, reportPrefix+member.Name), keyUnchanged(state, removedPrefix+member.ID))
	}
	return conditions
}

func sizeOf(ops []clientv3.Op) (size int) {
	for _, op := range ops {
		size += len(op.ValueBytes())
	}
	return size
}

func (s *Store) clusterOps(d records.Decision) (ops []clientv3.Op) {
	for _, rollout := range d.Rollouts {
		ops = append(ops, put(s.codec, numbered(rolloutPrefix, rollout.Revision), rollout))
	}
	for _, number := range d.DeleteRollouts {
		ops = append(ops, clientv3.OpDelete(numbered(rolloutPrefix, number)))
	}
	if d.MinorFloor != 0 {
		ops = append(ops, put(s.codec, floorKey, d.MinorFloor))
	}
	if d.EtcdFloor != 0 {
		ops = append(ops, put(s.codec, etcdFloorKey, d.EtcdFloor.Stored()))
	}
	if d.Baseline != nil {
		ops = append(ops, put(s.codec, baselineKey, d.Baseline))
	}
	if d.EndTokens {
		ops = append(ops, clientv3.OpDelete(tokenPrefix, clientv3.WithPrefix()))
	}
	if d.Rewrites != nil {
		ops = append(ops, put(s.codec, rewritesKey, d.Rewrites))
	}
	if d.Revision != nil {
		ops = append(ops, s.revisionOps(d.Revision)...)
	}
	return ops
}

// nodeOps returns a decision's writes for single nodes, by node.
func (s *Store) nodeOps(d records.Decision) map[string][]clientv3.Op {
	ops := map[string][]clientv3.Op{}
	for slot, grant := range d.Grants {
		ops[slot.Node] = append(ops[slot.Node], put(s.codec, grantPrefix+slot.Node+"/"+string(slot.Component), grant))
	}
	for node, update := range d.NodeUpdates {
		op := clientv3.OpDelete(nodeUpdatePrefix + node)
		if update != nil {
			op = put(s.codec, nodeUpdatePrefix+node, update)
		}
		ops[node] = append(ops[node], op)
	}
	for node, steps := range d.NodeSteps {
		op := clientv3.OpDelete(nodeStepPrefix + node)
		if len(steps) > 0 {
			op = put(s.codec, nodeStepPrefix+node, steps)
		}
		ops[node] = append(ops[node], op)
	}
	return ops
}
