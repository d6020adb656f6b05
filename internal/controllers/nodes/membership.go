package nodes

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/skeg-project/skeg/internal/cluster/clients"
	"github.com/skeg-project/skeg/internal/cluster/peerpb"
	"github.com/skeg-project/skeg/internal/controllers/reconcile"
	"github.com/skeg-project/skeg/internal/controllers/unlisted"
	"github.com/skeg-project/skeg/internal/model/records"
	"github.com/skeg-project/skeg/internal/node/statedir"
)

const askInterval = time.Second

// Lifecycle is told when the node's membership has ended or has to be renewed. Either call ends the daemon's current run.
type Lifecycle interface {
	// Removed means that the node is no longer a member.
	Removed()
	// Reseed means that the cluster has been restored, and that the node is to join it again with this seed.
	Reseed(statedir.Seed) error
}

// MembershipCheck finds out whether the node was removed, or the cluster was restored, while the node was away.
// In both cases the node can no longer learn it from etcd, so it asks the other voters' daemons.
// It asks only peers that it cannot see online, so a healthy cluster makes no calls.
func MembershipCheck(clients *clients.Clients, seed statedir.Seed, lifecycle Lifecycle) reconcile.Controller {
	var asked time.Time
	return reconcile.Controller{
		ID:             "nodes.MembershipCheck",
		Reads:          []reconcile.Kind{reconcile.Of[unlisted.ClusterState](), reconcile.Of[unlisted.CachedState](), reconcile.Of[unlisted.EtcdConnection]()},
		ReadsExternal:  []reconcile.External{reconcile.Peers},
		WritesExternal: []reconcile.External{reconcile.Disk},
		Body: reconcile.Loop(func(ctx context.Context, rt reconcile.Runtime) (again time.Duration, err error) {
			cached, _ := reconcile.Current[unlisted.CachedState](ctx, rt)
			if _, removed := cached.Removed[seed.MemberID]; removed {
				lifecycle.Removed()
				return 0, nil
			}
			if wait := askInterval - time.Since(asked); wait > 0 {
				return wait, nil
			}
			connection, _ := reconcile.Current[unlisted.EtcdConnection](ctx, rt)
			state, live := reconcile.Current[unlisted.ClusterState](ctx, rt)
			for _, peer := range cached.Members {
				if peer.ID != seed.MemberID && peer.Voter && (!connection.Up || !live || !state.Online[peer.Name]) {
					asked, again = time.Now(), askInterval
					if decided, err := ask(ctx, clients, peer, seed, lifecycle); decided || err != nil {
						return 0, err
					}
				}
			}
			return again, nil
		}),
	}
}

func ask(ctx context.Context, peers *clients.Clients, peer records.Member, seed statedir.Seed, lifecycle Lifecycle) (decided bool, err error) {
	conn, err := peers.Peer(peer)
	if err != nil {
		return false, err
	}
	ctx, cancel := context.WithTimeout(ctx, 2*askInterval)
	defer cancel()
	reply, err := peerpb.NewPeerServiceClient(conn).Standing(ctx, &peerpb.StandingRequest{Epoch: seed.Epoch})
	if clients.Removed(err) {
		lifecycle.Removed()
		return true, nil
	}
	if reply.GetWelcome() == nil {
		return false, nil // the peer is down, or the cluster has not been restored
	}
	next, err := statedir.Decode[statedir.Seed](reply.GetWelcome().GetSeed())
	if err = errors.Join(err, next.CheckKeys()); err != nil {
		return false, fmt.Errorf("reading the seed from %s: %w", peer.Name, err)
	}
	return true, lifecycle.Reseed(next)
}
