package server

import (
	"context"
	"fmt"
	"io"
	"slices"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	clientv3 "go.etcd.io/etcd/client/v3"
	"go.uber.org/zap"
	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	skegv1 "github.com/skeg-project/skeg/api/skeg/v1"
	"github.com/skeg-project/skeg/internal/addons/manifest"
	"github.com/skeg-project/skeg/internal/addons/source"
	"github.com/skeg-project/skeg/internal/cluster/change"
	"github.com/skeg-project/skeg/internal/cluster/rollout"
	"github.com/skeg-project/skeg/internal/cluster/store"
	"github.com/skeg-project/skeg/internal/controllers/reconcile"
	"github.com/skeg-project/skeg/internal/controllers/unlisted"
	"github.com/skeg-project/skeg/internal/model/configdoc"
	"github.com/skeg-project/skeg/internal/model/records"
	"github.com/skeg-project/skeg/internal/node/keyring"
	"github.com/skeg-project/skeg/internal/node/statedir"
	"github.com/skeg-project/skeg/internal/testing/etcdtest"
	"github.com/skeg-project/skeg/pkg/resources"
)

// startServers returns servers that share one etcd, in which there is a first revision.
func startServers(t *testing.T, client *clientv3.Client, count int) []*server {
	t.Helper()
	const text = "apiVersion: skeg.dev/v1\nkind: Cluster\nname: test\nendpoint: https://127.0.0.1:6443\nkubernetes: {version: 1.34.3}\n"
	cluster, err := configdoc.ParseCluster(configdoc.Source{Text: []byte(text)})
	require.NoError(t, err)
	var following sync.WaitGroup
	t.Cleanup(following.Wait)
	servers := make([]*server, count)
	for i := range servers {
		shared, err := store.New(client, make([]byte, 32))
		require.NoError(t, err)
		require.NoError(t, shared.Bootstrap(t.Context(), &records.Revision{Summary: records.Summary{Number: 1}, Text: text, Config: *cluster}))
		following.Go(func() { assert.NoError(t, shared.Follow(t.Context())) })
		st := reconcile.NewState()
		require.NoError(t, st.Create(t.Context(), resources.New(resources.Current, unlisted.EtcdConnection{Up: true})))
		ring, err := keyring.Open(statedir.Dir(t.TempDir()), statedir.Seed{})
		require.NoError(t, err)
		servers[i] = &server{Node: Node{
			State: st, Keyring: ring, Log: zap.NewNop(),
			ControlPlane: &ControlPlane{Store: shared, Drafter: &change.Drafter{Store: shared, Loader: source.NewLoader(shared.Contents)}},
		}}
	}
	return servers
}

func patchRequest(id, format string, args ...any) *skegv1.ChangeRequest {
	return &skegv1.ChangeRequest{RequestId: id, Change: &skegv1.ChangeRequest_Patch{
		Patch: &skegv1.Document{Name: "patch", Text: fmt.Appendf(nil, format, args...)},
	}}
}

func currentState(t *testing.T, s *server) *records.ClusterState {
	t.Helper()
	state, err := s.Store.Current(t.Context())
	require.NoError(t, err)
	return state
}

// conflictCounter counts the writes that etcd rejects because their conditions no longer hold.
type conflictCounter struct {
	clientv3.KV
	conflicts *atomic.Int64
}

func (c conflictCounter) Txn(ctx context.Context) clientv3.Txn {
	return &countedTxn{Txn: c.KV.Txn(ctx), conflicts: c.conflicts}
}

type countedTxn struct {
	clientv3.Txn
	conflicts *atomic.Int64
	writes    bool
}

func (c *countedTxn) If(conditions ...clientv3.Cmp) clientv3.Txn {
	c.Txn = c.Txn.If(conditions...)
	return c
}

func (c *countedTxn) Then(ops ...clientv3.Op) clientv3.Txn {
	c.Txn, c.writes = c.Txn.Then(ops...), slices.ContainsFunc(ops, clientv3.Op.IsPut)
	return c
}

func (c *countedTxn) Commit() (*clientv3.TxnResponse, error) {
	reply, err := c.Txn.Commit()
	if err == nil && c.writes && !reply.Succeeded {
		c.conflicts.Add(1)
	}
	return reply, err
}

func TestPatchesSentAtOnceToDifferentNodesAllLandOnce(t *testing.T) {
	const patches = 100
	client := etcdtest.Start(t)
	var conflicts atomic.Int64
	client.KV = conflictCounter{client.KV, &conflicts}
	servers, ctx := startServers(t, client, 3), testContext(t)
	conflicts.Store(0) // all but the first server have failed to write the first revision
	var revisions [patches][2]int64
	var clients sync.WaitGroup
	for n := range patches {
		for attempt := range 2 { // a retry that overtakes its original
			clients.Go(func() {
				response, err := servers[(n+attempt)%3].Change(ctx, patchRequest(fmt.Sprint("id", n), "scheduler: {env: {V%d: x}}", n))
				assert.NoError(t, err)
				assert.True(t, response.GetChanged())
				revisions[n][attempt] = response.GetRevision()
			})
		}
	}
	clients.Wait()
	require.NotZero(t, conflicts.Load(), "no patch lost a race, so the retry was not tested")

	head := currentState(t, servers[0]).Head
	assert.EqualValues(t, 1+patches, head.Number)
	assert.Len(t, head.Config.Scheduler.Env, patches)
	for _, answers := range revisions {
		assert.Equal(t, answers[0], answers[1])
	}
}

func TestAChangeThatExpectsAnOlderRevisionIsToldThatItMoved(t *testing.T) {
	s, ctx := startServers(t, etcdtest.Start(t), 1)[0], testContext(t)
	first, second := patchRequest("first", "scheduler: {env: {A: x}}"), patchRequest("second", "scheduler: {env: {B: x}}")
	first.ExpectedRevision, second.ExpectedRevision = 1, 1
	for range 2 {
		response, err := s.Change(ctx, first)
		require.NoError(t, err)
		assert.EqualValues(t, 2, response.GetRevision())
	}
	_, err := s.Change(ctx, second)
	assert.Equal(t, codes.Aborted, status.Code(err), err)
}

func TestAChangeThatNamesMissingContentsIsNotRetriedForEver(t *testing.T) {
	s, ctx := startServers(t, etcdtest.Start(t), 1)[0], testContext(t)
	encoded := manifest.Bundle{{Name: "a.yaml", Data: []byte("{apiVersion: v1, kind: Namespace, metadata: {name: a}}\n")}}.Encode()
	digest := manifest.DigestOf(encoded)
	require.NoError(t, s.Store.PutContents(ctx, digest, encoded))
	for _, addons := range []string{"[{name: app, digest: '" + string(digest) + "'}]", "[]"} {
		_, err := s.Change(ctx, patchRequest("", "[{op: add, path: /addons, value: %s}]", addons))
		require.NoError(t, err)
	}
	// These revisions push the add-on's revision out of the history, while the loader still has the add-on cached.
	for n := range store.KeptRevisions {
		_, err := s.Change(ctx, patchRequest("", "scheduler: {env: {A: x%d}}", n))
		require.NoError(t, err)
	}
	state := currentState(t, s)
	require.NoError(t, s.Store.CommitOperatorDecision(ctx, state, records.Decision{Baseline: &records.Baseline{Revision: state.Head.Number}}))
	require.NoError(t, s.Store.Collect(ctx, currentState(t, s), time.Now().Add(24*time.Hour)))

	for _, enabled := range []bool{true, false} {
		_, err := s.Change(ctx, patchRequest("", "addons: [{name: app, enabled: %t, digest: '%s'}]", enabled, digest))
		require.ErrorIs(t, err, records.ErrNotFound)
	}
}

func TestAwaitFollowsARollbackAndEndsAtOnceWhenThatIsOver(t *testing.T) {
	s, ctx := startServers(t, etcdtest.Start(t), 1)[0], testContext(t)
	client := skegv1.NewClusterServiceClient(listen(t, func(g *grpc.Server) { skegv1.RegisterClusterServiceServer(g, s) }))
	decide := func(decision records.Decision) {
		require.NoError(t, s.Store.CommitOperatorDecision(ctx, currentState(t, s), decision))
	}
	await := func(revision int64) skegv1.ClusterService_AwaitClient {
		stream, err := client.Await(ctx, &skegv1.AwaitRequest{Revision: revision})
		require.NoError(t, err)
		return stream
	}
	expect := func(stream skegv1.ClusterService_AwaitClient, outcome skegv1.Outcome, message string) {
		t.Helper()
		progress, err := stream.Recv()
		require.NoError(t, err)
		assert.Equal(t, outcome, progress.GetOutcome())
		assert.Contains(t, progress.GetMessage(), message)
		if outcome != undecided {
			_, err = stream.Recv()
			assert.ErrorIs(t, err, io.EOF)
		}
	}

	good := currentState(t, s).Head
	decide(records.Decision{Rollouts: []resources.RolloutSpec{{Revision: 1, Phase: resources.PhaseComplete}}})
	_, err := s.Change(ctx, patchRequest("", "scheduler: {env: {A: x}}"))
	require.NoError(t, err)
	stream := await(2)
	expect(stream, undecided, "waiting for the leader")
	decide(records.Decision{
		Rollouts: []resources.RolloutSpec{{Revision: 2, Phase: resources.PhaseRolledBack, Reason: "it crashed"}},
		Revision: rollout.Undo(currentState(t, s), good, rollout.Author, "it crashed", time.Now()),
	})
	expect(stream, undecided, "rolling back, since it crashed")
	decide(records.Decision{Rollouts: []resources.RolloutSpec{{Revision: 3, Phase: resources.PhaseComplete}}})
	expect(stream, failed, "revision 2 was rolled back")

	expect(await(1), converged, "")
	expect(await(3), converged, "")
	expect(await(0), failed, "revision 2 was rolled back")
	assert.Equal(t, codes.InvalidArgument, status.Code(firstError(await(4), nil)))
}
