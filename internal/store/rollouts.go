package store

import (
	"context"

	clientv3 "go.etcd.io/etcd/client/v3"

	"github.com/skeg-project/skeg/internal/kube"
	"github.com/skeg-project/skeg/pkg/resources"
)

// Decision is a set of writes that happen together, and only if the View that they were decided from is still true.
// Its zero fields write nothing.
type Decision struct {
	Rollouts []resources.RolloutSpec
	// Forget names old rollouts to delete.
	Forget []int64
	Grants map[Slot]Grant
	// Visits is by node. A nil one has ended.
	Visits   map[string]*Visit
	Floor    kube.Minor
	Baseline *Baseline
	// Revision becomes the head.
	Revision *Revision
}

// Empty reports whether there is nothing to write.
func (d Decision) Empty() bool {
	return len(d.Rollouts) == 0 && len(d.Forget) == 0 && len(d.Grants)+len(d.Visits) == 0 && d.Floor == 0 && d.Baseline == nil && d.Revision == nil
}

// Enact writes the leader's decision, or returns ErrStale.
func (f *Fence) Enact(ctx context.Context, view *View, d Decision) error {
	return f.store.enact(ctx, view, d, f.held())
}

// Steer writes an operator's decision, or returns ErrStale.
func (s *Store) Steer(ctx context.Context, view *View, d Decision) error {
	return s.enact(ctx, view, d)
}

func (s *Store) enact(ctx context.Context, view *View, d Decision, conditions ...clientv3.Cmp) error {
	var ops []clientv3.Op
	for _, rollout := range d.Rollouts {
		ops = append(ops, put(s.codec, numbered(rolloutPrefix, rollout.Revision), rollout))
	}
	for _, number := range d.Forget {
		ops = append(ops, clientv3.OpDelete(numbered(rolloutPrefix, number)))
	}
	for slot, grant := range d.Grants {
		ops = append(ops, put(s.codec, grantPrefix+slot.Node+"/"+string(slot.Component), grant))
	}
	for node, visit := range d.Visits {
		if visit == nil {
			ops = append(ops, clientv3.OpDelete(visitPrefix+node))
		} else {
			ops = append(ops, put(s.codec, visitPrefix+node, visit))
		}
	}
	if d.Floor != 0 {
		ops = append(ops, put(s.codec, floorKey, d.Floor))
	}
	if d.Baseline != nil {
		ops = append(ops, put(s.codec, baselineKey, d.Baseline))
	}
	if d.Revision != nil {
		ops = append(ops, s.revisionOps(d.Revision)...)
	}
	return s.write(ctx, append(conditions, view.stillHead(), view.unchanged(clusterPrefix)), ops...)
}
