package admin

import (
	"context"
	"fmt"

	pb "go.etcd.io/etcd/api/v3/etcdserverpb"
	"go.etcd.io/etcd/api/v3/v3rpc/rpctypes"
)

// Purge removes the history before a revision from a member's database file. It defragments the member: see [Client.Defragment].
func (a Client) Purge(ctx context.Context, m Member, revision int64) error {
	client, err := a.Dial(m.ClientURL)
	if err != nil {
		return fmt.Errorf("connect to %s: %w", m.ClientURL, err)
	}
	defer client.Close()
	// Each member compacts in the background. The one that is asked answers once it has finished, even if its answer is ErrCompacted.
	_, err = pb.NewKVClient(client.ActiveConnection()).Compact(ctx, &pb.CompactionRequest{Revision: revision, Physical: true})
	if err != nil && !is(err, rpctypes.ErrGRPCCompacted) {
		return fmt.Errorf("compact the history of %s: %w", m, err)
	}
	return a.Defragment(ctx, m)
}
