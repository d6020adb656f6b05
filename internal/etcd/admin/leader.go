package admin

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"sync"
	"time"

	pb "go.etcd.io/etcd/api/v3/etcdserverpb"
	"google.golang.org/grpc/metadata"
)

// transferTimeout bounds one attempt to move leadership. etcd abandons a transfer after an election timeout, but keeps the caller waiting.
const transferTimeout = 3 * time.Second

// HandOver moves leadership away from a member that is about to stop, so that the cluster need not wait for an election.
// It does nothing if the member is not the leader, or if there is no other healthy voter. later has the peer URLs of members that will be
// stopped too. They are the last choice, because each move may fail a request.
func (a Client) HandOver(ctx context.Context, peerURL string, later ...string) error {
	ctx, cancel := context.WithTimeout(ctx, requestTimeout)
	defer cancel()
	members, err := a.survey(ctx)
	if err != nil {
		return err
	}
	return retry(ctx, retryInterval, func() error {
		m, _ := find(members, peerURL)
		err := a.handOver(ctx, members, m, later...)
		if transient(err) {
			if fresh, err := a.survey(ctx); err == nil {
				members = fresh
			}
		}
		return err
	})
}

func (a Client) handOver(ctx context.Context, members []Member, from Member, later ...string) error {
	to, found := successor(members, from, later...)
	if !from.Leader || !found {
		return nil
	}
	ctx, cancel := context.WithTimeout(ctx, transferTimeout)
	defer cancel()
	a.holdWrites(ctx, members)
	err := a.call(from, func(maintenance pb.MaintenanceClient, _ pb.ClusterClient) error {
		_, err := maintenance.MoveLeader(ctx, &pb.MoveLeaderRequest{TargetID: to.ID})
		return err
	})
	if err != nil {
		// etcd's own timeout has no error code, so every failure counts as transient.
		return notYet(fmt.Sprintf("move etcd's leadership from %s to %s: %v", from, to, err))
	}
	return nil
}

// HoldWrites is a gRPC metadata key for a Status call. It asks the etcd that is linked into skegd to delay writes until there is
// a new leader, for at most a second. Any other etcd ignores it.
const HoldWrites = "skeg-hold-writes"

// holdWrites asks every healthy member to delay new writes, and returns when the writes in flight have ended.
// Errors are ignored: if a member does not delay its writes, one of them may fail, but leadership still moves.
func (a Client) holdWrites(ctx context.Context, members []Member) {
	ctx, cancel := context.WithTimeout(metadata.AppendToOutgoingContext(ctx, HoldWrites, "true"), transferTimeout/3)
	defer cancel()
	var asking sync.WaitGroup
	for _, member := range without(members, func(m Member) bool { return !m.Healthy }) {
		asking.Go(func() {
			_ = a.call(member, func(maintenance pb.MaintenanceClient, _ pb.ClusterClient) error {
				_, err := maintenance.Status(ctx, &pb.StatusRequest{})
				return err
			})
		})
	}
	asking.Wait()
}

// successor returns the healthy voter, other than from, that is most caught up. It avoids the peer URLs in later if it can.
func successor(members []Member, from Member, later ...string) (Member, bool) {
	candidates := without(members, func(m Member) bool { return m.ID == from.ID || m.Learner || !m.Healthy })
	if len(candidates) == 0 {
		return Member{}, false
	}
	if staying := without(candidates, func(m Member) bool { return slices.Contains(later, m.PeerURL) }); len(staying) > 0 {
		candidates = staying
	}
	return slices.MaxFunc(candidates, func(a, b Member) int { return cmp.Compare(a.applied, b.applied) }), true
}
