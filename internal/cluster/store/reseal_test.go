package store

import (
	"bytes"
	"context"
	"crypto/rand"
	"fmt"
	"net/netip"
	"sync"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	clientv3 "go.etcd.io/etcd/client/v3"

	"github.com/skeg-project/skeg/internal/model/records"
	"github.com/skeg-project/skeg/internal/testing/etcdtest"
)

func TestResealLeavesNothingToTheOldKeyAndDisturbsNobody(t *testing.T) {
	client, ctx, newKey := etcdtest.Start(t), withTimeout(t), bytes.Repeat([]byte{8}, 32)
	s := follow(t, client)
	for number := int64(2); number <= 40; number++ {
		require.NoError(t, s.Commit(ctx, current(t, s), &records.Revision{Summary: records.Summary{Number: number}}))
	}
	contents := make([]byte, 3*chunkSize)
	rand.Read(contents)
	require.NoError(t, s.PutContents(ctx, "sha256:a", contents))
	vip := VIPKey(netip.MustParseAddr("10.0.0.1"))
	_, err := client.Put(ctx, vip, "n1")
	require.NoError(t, err)
	const counters = 100
	for n := range counters {
		require.NoError(t, s.PutToken(ctx, fmt.Sprint(n), records.Token{}))
	}

	var ended *Fence
	require.NoError(t, s.Hold(ctx, records.LockMaintenance, "n1", func(_ context.Context, fence *Fence) error {
		ended = fence
		return nil
	}))
	require.NoError(t, s.Hold(ctx, records.LockLeader, "n1", func(ctx context.Context, fence *Fence) error {
		require.NoError(t, fence.Report(ctx, records.Member{Name: "n1"}, records.Report{}))
		require.NoError(t, s.UseKeys(newKey, testKey))
		require.ErrorIs(t, ended.Reseal(ctx), ErrStale)

		watching, stop := context.WithCancel(ctx)
		var others sync.WaitGroup
		others.Go(func() {
			for state := range s.States(watching) {
				assert.EqualValues(t, 40, state.Head.Number, "an old revision became the head")
			}
		})
		others.Go(func() {
			for n := range counters {
				_, err := s.RevokeToken(ctx, fmt.Sprint(n))
				assert.NoError(t, err)
			}
		})
		require.NoError(t, fence.Reseal(ctx))
		assert.EqualValues(t, 40, current(t, s).Head.Number)
		stop()
		others.Wait()

		before := current(t, s).EtcdRevision
		require.NoError(t, fence.Reseal(ctx), "the fence still holds")
		assert.Equal(t, before, current(t, s).EtcdRevision, "a second call writes nothing")

		alone, err := New(client, newKey)
		require.NoError(t, err)
		all, err := client.Get(ctx, root, clientv3.WithPrefix())
		require.NoError(t, err)
		for _, kv := range all.Kvs {
			if string(kv.Key) == vip {
				assert.Equal(t, "n1", string(kv.Value))
			} else if _, err := alone.codec.open(string(kv.Key), kv.Value); err != nil {
				t.Error(err)
			}
		}
		stored, err := alone.Contents(ctx, "sha256:a")
		require.NoError(t, err)
		assert.True(t, bytes.Equal(contents, stored))
		tokens, err := alone.Tokens(ctx)
		for id, token := range tokens {
			assert.True(t, token.Revoked, "the write to token %s was lost", id)
		}
		return err
	}))
	await(t, s, "the end of the keys under the lease", func(state *records.ClusterState) bool {
		return !state.Online["n1"] && state.Holders[records.LockLeader] == ""
	})
}
