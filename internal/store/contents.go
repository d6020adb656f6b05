package store

import (
	"context"
	"fmt"
	"slices"
	"time"

	clientv3 "go.etcd.io/etcd/client/v3"

	"github.com/skeg-project/skeg/pkg/config"
)

// chunkSize keeps each write well under etcd's request limit.
const chunkSize = 1 << 20

// catalogEntry is written before the first chunk, so that an upload that dies is collected like any other.
type catalogEntry struct {
	Size     int       `json:"size"`
	Complete bool      `json:"complete"`
	Uploaded time.Time `json:"uploaded"`
}

func chunkKey(digest config.Digest, n int) string {
	return numbered(contentsPrefix+string(digest)+"/", int64(n))
}

// PutContents stores an add-on's contents. Unless a revision names them within an hour, they are collected.
func (s *Store) PutContents(ctx context.Context, digest config.Digest, data []byte) error {
	key := catalogPrefix + string(digest)
	known, version, err := get[catalogEntry](ctx, s, key)
	if err != nil {
		return err
	}
	entry := catalogEntry{Size: len(data), Uploaded: time.Now()}
	complete := entry
	complete.Complete = true
	if known.Complete {
		// Renewing the entry keeps the collector away. If it came first, upload after all.
		if s.write(ctx, []clientv3.Cmp{clientv3.Compare(clientv3.ModRevision(key), "=", version)}, put(s.codec, key, complete)) == nil {
			return nil
		}
	}
	chunks := slices.Collect(slices.Chunk(data, chunkSize))
	for n, chunk := range chunks {
		ops := []clientv3.Op{clientv3.OpPut(chunkKey(digest, n), s.codec.seal(chunkKey(digest, n), chunk))}
		if n == len(chunks)-1 {
			ops = append(ops, put(s.codec, key, complete))
		} else if n == 0 {
			ops = append(ops, clientv3.OpTxn([]clientv3.Cmp{absent(key)}, []clientv3.Op{put(s.codec, key, entry)}, nil))
		}
		if err := s.insist(ctx, nil, ops...); err != nil {
			return err
		}
	}
	return nil
}

// Contents returns what PutContents stored.
func (s *Store) Contents(ctx context.Context, digest config.Digest) ([]byte, error) {
	missing := fmt.Errorf("the contents %s were %w in this cluster; remove the digest to read the source again", digest, ErrNotFound)
	entry, _, err := get[catalogEntry](ctx, s, catalogPrefix+string(digest))
	if err != nil {
		return nil, err
	}
	if !entry.Complete {
		return nil, missing
	}
	data := make([]byte, 0, entry.Size)
	for n := 0; len(data) < entry.Size; n++ {
		reply, err := s.read(ctx, nil, clientv3.OpGet(chunkKey(digest, n)))
		if err != nil {
			return nil, err
		}
		kvs := reply.Responses[0].GetResponseRange().Kvs
		if len(kvs) == 0 {
			return nil, missing
		}
		chunk, err := s.codec.open(chunkKey(digest, n), kvs[0].Value)
		if err != nil {
			return nil, err
		}
		data = append(data, chunk...)
	}
	return data, nil
}
