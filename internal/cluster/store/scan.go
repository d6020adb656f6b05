package store

import (
	"context"
	"fmt"

	clientv3 "go.etcd.io/etcd/client/v3"

	"github.com/skeg-project/skeg/internal/etcd/pages"
	"github.com/skeg-project/skeg/internal/model/records"
)

// scanPageSize is how many revisions EachRevision holds in memory at once.
const scanPageSize = 8

// EachRevision calls visit for each kept revision, oldest first. It reads from any one etcd member, so it needs no quorum, and
// may miss the newest revisions.
func (s *Store) EachRevision(ctx context.Context, visit func(*records.Revision)) error {
	for page, err := range pages.Below(ctx, pages.Within(requestTimeout, s.client.Get), logPrefix, scanPageSize, clientv3.WithSerializable()) {
		if err != nil {
			return fmt.Errorf("%w (%s)", records.ErrUnreachable, err.Error())
		}
		for _, kv := range page {
			revision, err := decode[*records.Revision](s.codec, kv.Key, kv.Value)
			if err != nil {
				return err
			}
			visit(revision)
		}
	}
	return nil
}
