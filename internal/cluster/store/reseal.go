package store

import (
	"context"
	"errors"
	"fmt"
	"slices"

	clientv3 "go.etcd.io/etcd/client/v3"

	"github.com/skeg-project/skeg/internal/etcd/pages"
	"github.com/skeg-project/skeg/internal/model/records"
)

const (
	// resealPageSize is how many values Reseal holds in memory at once.
	resealPageSize = 32
	// resealPasses bounds Reseal. One pass writes and the next finds nothing, unless a daemon still seals with an older key.
	resealPasses = 4
)

// Reseal seals every value that needs one of the store's other keys with its present key. It returns nil only once it has read all
// values and found no such value. Values keep their leases, and one that is written meanwhile is left as it was written.
func (f *Fence) Reseal(ctx context.Context) error {
	for range resealPasses {
		if found, err := f.store.resealOnce(ctx, []clientv3.Cmp{f.held()}); err != nil || !found {
			return err
		}
	}
	return errors.New("a daemon still writes values with the old key of skeg's store")
}

func (s *Store) resealOnce(ctx context.Context, conditions []clientv3.Cmp) (found bool, _ error) {
	get := func(ctx context.Context, key string, options ...clientv3.OpOption) (*clientv3.GetResponse, error) {
		reply, err := s.read(ctx, nil, clientv3.OpGet(key, options...))
		if err != nil {
			return nil, err
		}
		return (*clientv3.GetResponse)(reply.Responses[0].GetResponseRange()), nil
	}
	for page, err := range pages.Below(ctx, get, root, resealPageSize) {
		if err != nil {
			return found, err
		}
		var batches [][]clientv3.Op
		size := bytesPerWrite
		for _, kv := range page {
			key := string(kv.Key)
			value, stale := s.codec.reseal(key, kv.Value)
			if !stale {
				continue
			}
			if size += len(value); size > bytesPerWrite {
				batches, size = append(batches, nil), len(value)
			}
			unchanged := clientv3.Compare(clientv3.ModRevision(key), "=", kv.ModRevision)
			op := clientv3.OpTxn([]clientv3.Cmp{unchanged}, []clientv3.Op{clientv3.OpPut(key, value, clientv3.WithLease(clientv3.LeaseID(kv.Lease)))}, nil)
			batches[len(batches)-1] = append(batches[len(batches)-1], op)
		}
		for _, batch := range batches {
			if err := s.writeWithRetry(ctx, conditions, batch...); err != nil {
				return found, err
			}
		}
		found = found || len(batches) > 0
	}
	return found, nil
}

// reseal returns a value sealed with the present key, if one of the other keys opens it. So it leaves alone what is not encrypted,
// such as the holder of a floating address.
func (c codec) reseal(key string, value []byte) (_ string, stale bool) {
	if len(value) == 0 || value[0] != valueFormat {
		return "", false
	}
	ciphers := *c.ciphers.Load()
	for n, aead := range ciphers {
		if compressed, err := aead.Open(nil, nil, value[1:], []byte(key)); err == nil {
			if n == 0 {
				break
			}
			return string(ciphers[0].Seal([]byte{valueFormat}, nil, compressed, []byte(key))), true
		}
	}
	return "", false
}

// WrittenAt returns the etcd revision at which a revision was stored.
func (s *Store) WrittenAt(ctx context.Context, revision int64) (int64, error) {
	reply, err := s.read(ctx, nil, clientv3.OpGet(numbered(historyPrefix, revision), clientv3.WithKeysOnly()))
	if err != nil {
		return 0, err
	}
	for _, kv := range reply.Responses[0].GetResponseRange().Kvs {
		return kv.CreateRevision, nil
	}
	return 0, fmt.Errorf("revision %d was %w", revision, records.ErrNotFound)
}

// JoinedSince returns the names of the members that were first stored after an etcd revision, however they came to be stored.
func (s *Store) JoinedSince(ctx context.Context, etcdRevision int64) (names []string, _ error) {
	reply, err := s.read(ctx, nil, clientv3.OpGet(memberPrefix, clientv3.WithPrefix(), clientv3.WithKeysOnly(), clientv3.WithMinCreateRev(etcdRevision+1)))
	if err != nil {
		return nil, err
	}
	for _, kv := range reply.Responses[0].GetResponseRange().Kvs {
		names = append(names, string(kv.Key[len(memberPrefix):]))
	}
	slices.Sort(names)
	return names, nil
}
