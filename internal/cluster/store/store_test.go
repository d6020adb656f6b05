package store

import (
	"bytes"
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"sync"
	"sync/atomic"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	clientv3 "go.etcd.io/etcd/client/v3"

	"github.com/skeg-project/skeg/internal/model/records"
	"github.com/skeg-project/skeg/internal/model/versions"
	"github.com/skeg-project/skeg/internal/testing/etcdtest"
	"github.com/skeg-project/skeg/pkg/config"
	"github.com/skeg-project/skeg/pkg/resources"
)

var testKey = bytes.Repeat([]byte{7}, 32)

func open(t *testing.T, client *clientv3.Client) *Store {
	t.Helper()
	s, err := New(client, testKey)
	require.NoError(t, err)
	return s
}

// follow returns a daemon's store, in a cluster that has its first revision.
func follow(t *testing.T, client *clientv3.Client) *Store {
	t.Helper()
	s := open(t, client)
	first := &records.Revision{Summary: records.Summary{Number: 1}, Text: "first"}
	first.Config.Kubernetes.Version = config.Version{Major: 1, Minor: 33, Patch: 4}
	require.NoError(t, s.Bootstrap(t.Context(), first))
	var following sync.WaitGroup
	following.Go(func() { assert.NoError(t, s.Follow(t.Context())) })
	t.Cleanup(following.Wait)
	return s
}

func withTimeout(t *testing.T) context.Context {
	ctx, cancel := context.WithTimeout(t.Context(), etcdtest.Patience)
	t.Cleanup(cancel)
	return ctx
}

func current(t *testing.T, s *Store) *records.ClusterState {
	t.Helper()
	state, err := s.Current(t.Context())
	require.NoError(t, err)
	return state
}

func await(t *testing.T, s *Store, what string, holds func(*records.ClusterState) bool) *records.ClusterState {
	t.Helper()
	for state := range s.States(withTimeout(t)) {
		if state.Head != nil && holds(state) {
			return state
		}
	}
	require.FailNow(t, "the state never showed "+what)
	return nil
}

func successor(state *records.ClusterState, text string, contents ...config.Digest) *records.Revision {
	next := &records.Revision{Summary: records.Summary{Number: state.Head.Number + 1, Note: text}, Text: text}
	next.Config.Kubernetes = state.Head.Config.Kubernetes
	for _, digest := range contents {
		next.Config.Addons = append(next.Config.Addons, config.Addon{Name: string(digest), Digest: digest})
	}
	return next
}

func commit(t *testing.T, s *Store, text string, contents ...config.Digest) {
	t.Helper()
	state := current(t, s)
	require.NoError(t, s.Commit(t.Context(), state, successor(state, text, contents...)))
}

func randomBytes(size int) []byte {
	data := make([]byte, size)
	_, _ = rand.Read(data)
	return data
}

func TestRacingCommitsAllLandOnce(t *testing.T) {
	t.Parallel()
	client := etcdtest.Start(t)
	nodes := []*Store{follow(t, client), follow(t, client), follow(t, client)}
	ctx, want := withTimeout(t), []string{""}
	start := current(t, nodes[0]) // every writer begins from this state, so all but one must lose a race
	var writers sync.WaitGroup
	var losers atomic.Int32
	for n := range 30 {
		note, s := fmt.Sprint("change ", n), nodes[n%len(nodes)]
		want = append(want, note)
		writers.Go(func() {
			err := s.Commit(ctx, start, successor(start, note))
			if errors.Is(err, ErrStale) {
				losers.Add(1)
			}
			for errors.Is(err, ErrStale) {
				var state *records.ClusterState
				if state, err = s.Current(ctx); err == nil {
					err = s.Commit(ctx, state, successor(state, note))
				}
			}
			assert.NoError(t, err)
		})
	}
	writers.Wait()
	assert.EqualValues(t, 29, losers.Load())
	history, err := nodes[0].History(ctx)
	require.NoError(t, err)
	var notes []string
	for i, entry := range history {
		assert.EqualValues(t, i+1, entry.Number)
		notes = append(notes, entry.Note)
	}
	assert.ElementsMatch(t, want, notes)
}

func TestARequestIsAppliedOnce(t *testing.T) {
	t.Parallel()
	s := follow(t, etcdtest.Start(t))
	for attempt, want := range []error{nil, ErrStale} {
		state, served, err := s.CurrentFor(t.Context(), "request")
		require.NoError(t, err)
		assert.EqualValues(t, 2*attempt, served)
		next := successor(state, "again")
		next.RequestID = "request"
		require.ErrorIs(t, s.Commit(t.Context(), state, next), want)
	}
	assert.EqualValues(t, 2, current(t, s).Head.Number)
}

func TestAWriteFromAnOutdatedStateIsRefused(t *testing.T) {
	t.Parallel()
	s, ctx := follow(t, etcdtest.Start(t)), t.Context()
	old := current(t, s)
	require.NoError(t, s.CommitOperatorDecision(ctx, old, records.Decision{MinorFloor: 34}))
	require.ErrorIs(t, s.Commit(ctx, old, successor(old, "checked against the old floor")), ErrStale)
	require.ErrorIs(t, s.CommitOperatorDecision(ctx, old, records.Decision{MinorFloor: 35}), ErrStale)

	commit(t, s, "second")
	require.NoError(t, s.Bootstrap(ctx, old.Head))
	state := current(t, s)
	assert.Equal(t, versions.Minor(34), state.MinorFloor, "bootstrapping again must change nothing")
	assert.Equal(t, "second", state.Head.Text)
}

func TestAnOversizedRevisionIsRefusedAsSuch(t *testing.T) {
	t.Parallel()
	s := follow(t, etcdtest.Start(t))
	state := current(t, s)
	for _, size := range []int{850 << 10, 2 << 20} { // over etcd's limit, and over gRPC's too
		next := successor(state, "large")
		next.Text = fmt.Sprintf("%x", randomBytes(size))
		assert.ErrorIs(t, s.Commit(t.Context(), state, next), ErrTooLarge, "size %d", size)
	}
}

func TestEtcdHoldsNoPlaintext(t *testing.T) {
	t.Parallel()
	client := etcdtest.Start(t)
	s, ctx, secret := follow(t, client), t.Context(), rand.Text()
	require.NoError(t, s.PutContents(ctx, "digest", []byte(secret)))
	commit(t, s, secret, "digest")
	require.NoError(t, s.PutToken(ctx, "id", records.Token{Role: config.Role(secret)}))
	fence := hold(t, s, records.LockManifests, "a").taken(t).fence
	require.NoError(t, fence.Inventory().Commit(ctx, map[string][]byte{"shard": []byte(secret)}, nil))
	require.NoError(t, fence.PutStatus(ctx, "app", &resources.ManifestStatusSpec{Error: secret}))

	all, err := client.Get(ctx, "", clientv3.WithPrefix())
	require.NoError(t, err)
	require.NotEmpty(t, all.Kvs)
	for _, kv := range all.Kvs {
		assert.Regexp(t, "^"+root, string(kv.Key))
		assert.NotContains(t, string(kv.Key)+string(kv.Value), secret)
	}

	stranger, err := New(client, randomBytes(32))
	require.NoError(t, err)
	_, err = stranger.Revision(ctx, 2)
	assert.ErrorContains(t, err, "another cluster's key")
}

func TestAValueThatCannotBeTrustedStopsTheWatch(t *testing.T) {
	t.Parallel()
	client := etcdtest.Start(t)
	s := open(t, client)
	good := s.codec.seal(floorKey, []byte("33"))
	for _, test := range []struct{ value, want string }{
		{"\x02" + good[1:], "format that this skegd does not know"},
		{"", "format that this skegd does not know"},
		{good[:len(good)-1], "damaged"},
		{s.codec.seal(baselineKey, []byte("33")), "damaged"},
	} {
		_, err := client.Put(t.Context(), floorKey, test.value)
		require.NoError(t, err)
		err = s.Follow(withTimeout(t))
		require.ErrorContains(t, err, test.want)
		require.ErrorContains(t, err, floorKey)
	}
}

func TestARestoreVoidsMembersAndTokensButNotRemovals(t *testing.T) {
	t.Parallel()
	s, ctx := follow(t, etcdtest.Start(t)), t.Context()
	admit(t, s, records.Member{ID: "1", Name: "a"})
	require.NoError(t, s.Remove(ctx, records.Member{ID: "2", Name: "b"}))
	require.NoError(t, s.CommitOperatorDecision(ctx, current(t, s), records.Decision{
		Rollouts: []resources.RolloutSpec{{Revision: 1}}, Grants: map[records.Slot]records.Grant{{Node: "a", Component: config.ComponentEtcd}: {Serial: 1}},
	}))

	state := current(t, s)
	require.NoError(t, s.ResetForRestore(ctx, state, successor(state, "restored"), map[string]string{"3": "c"}))
	state = current(t, s)
	assert.EqualValues(t, 2, state.Baseline.Revision)
	assert.Equal(t, map[string]string{"2": "b", "3": "c"}, state.Removed)
	assert.Empty(t, state.Members)
	assert.Empty(t, state.Grants)
	assert.Empty(t, state.Rollouts)
	tokens, _, err := list[records.Token](ctx, s, tokenPrefix)
	require.NoError(t, err)
	assert.Empty(t, tokens)
}

func TestValuesAreSealedWithOneKeyAndOpenedWithAny(t *testing.T) {
	old, fresh := randomBytes(32), randomBytes(32)
	s, err := New(nil, old, fresh)
	require.NoError(t, err)
	opens := func(value string) bool {
		_, err := s.codec.open(floorKey, []byte(value))
		return err == nil
	}
	before := s.codec.seal(floorKey, []byte("33"))
	require.NoError(t, s.UseKeys(fresh, old))
	after := s.codec.seal(floorKey, []byte("33"))
	assert.True(t, opens(before) && opens(after))
	require.NoError(t, s.UseKeys(fresh))
	assert.False(t, opens(before))
	assert.True(t, opens(after))
}
