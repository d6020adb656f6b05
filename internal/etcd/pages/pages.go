// Package pages reads a range of etcd's keys a page at a time, so that no reply grows with the cluster.
package pages

import (
	"context"
	"iter"
	"time"

	"go.etcd.io/etcd/api/v3/mvccpb"
	clientv3 "go.etcd.io/etcd/client/v3"
)

// Get reads keys, as a client's method of that name does.
type Get func(ctx context.Context, key string, options ...clientv3.OpOption) (*clientv3.GetResponse, error)

// Within limits the time of each call of get.
func Within(timeout time.Duration, get Get) Get {
	return func(ctx context.Context, key string, options ...clientv3.OpOption) (*clientv3.GetResponse, error) {
		ctx, cancel := context.WithTimeout(ctx, timeout)
		defer cancel()
		return get(ctx, key, options...)
	}
}

// Below yields the keys that have a prefix, in order, and ends after an error. Each page is read at the latest revision, so the caller
// may write between pages.
func Below(ctx context.Context, get Get, prefix string, size int64, options ...clientv3.OpOption) iter.Seq2[[]*mvccpb.KeyValue, error] {
	options = append([]clientv3.OpOption{clientv3.WithRange(clientv3.GetPrefixRangeEnd(prefix)), clientv3.WithLimit(size)}, options...)
	return func(yield func([]*mvccpb.KeyValue, error) bool) {
		for from := prefix; ; {
			reply, err := get(ctx, from, options...)
			if err != nil {
				yield(nil, err)
				return
			}
			if !yield(reply.Kvs, nil) || !reply.More {
				return
			}
			from = string(reply.Kvs[len(reply.Kvs)-1].Key) + "\x00"
		}
	}
}
