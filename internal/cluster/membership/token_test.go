package membership

import (
	"context"
	"fmt"
	"net/netip"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"go.uber.org/zap"

	"github.com/skeg-project/skeg/internal/app/setup"
	"github.com/skeg-project/skeg/internal/cluster/change"
	"github.com/skeg-project/skeg/internal/cluster/features"
	"github.com/skeg-project/skeg/internal/cluster/store"
	"github.com/skeg-project/skeg/internal/k8s/nodes"
	"github.com/skeg-project/skeg/internal/model/records"
	"github.com/skeg-project/skeg/internal/pki/pki"
	"github.com/skeg-project/skeg/internal/pki/token"
	"github.com/skeg-project/skeg/internal/testing/etcdtest"
	"github.com/skeg-project/skeg/internal/testing/kubetest"
	"github.com/skeg-project/skeg/pkg/config"
)

// daemons are the managers of two control-plane nodes, on one etcd and one API server. The cluster has the pool gpu.
type daemons [2]*Manager

func startDaemons(t *testing.T) (d daemons) {
	server, client := kubetest.Start(t), etcdtest.Start(t)
	kubetest.Create(t, server, "/api/v1/nodes", `{"metadata": {"name": "foreign"}}`)
	kubernetes, err := nodes.New(server)
	require.NoError(t, err)
	roots, err := pki.NewRoots(time.Now())
	require.NoError(t, err)
	for i := range d {
		m, state := newCluster(t)
		state.Head.Config.Pools = []config.Pool{{Name: "gpu", Kubelet: config.PoolKubelet{Version: config.Version{Major: 1, Minor: 33, Patch: 4}}}}
		m.Seed.Roots, m.Nodes, m.Log, m.ReadNode = roots, kubernetes, zap.NewNop(), setup.ReadNode
		m.Keys = func() pki.Keys { return pki.FirstKeys(roots) }
		m.Store, err = store.New(client, roots.StoreKey)
		require.NoError(t, err)
		require.NoError(t, m.Store.Bootstrap(t.Context(), state.Head))
		var following sync.WaitGroup
		following.Go(func() { assert.NoError(t, m.Store.Follow(t.Context())) })
		t.Cleanup(following.Wait)
		d[i] = m
	}
	return d
}

func (d daemons) token(t *testing.T, request TokenRequest) token.Token {
	request.Role = config.RoleWorker
	issued, _, err := d[0].CreateToken(t.Context(), request)
	require.NoError(t, err)
	return issued
}

func (d daemons) used(t *testing.T, issued token.Token) int64 {
	tokens, err := d[0].Store.Tokens(t.Context())
	require.NoError(t, err)
	return tokens[issued.ID].Admitted()
}

// joinRequest is that of the machine with this number.
func joinRequest(issued token.Token, number int, name, more string) JoinRequest {
	at := netip.AddrFrom4([4]byte{198, 18, byte(number / 250), byte(1 + number%250)})
	return JoinRequest{
		TokenID: issued.ID, TokenSecret: issued.Secret, MemberID: fmt.Sprint("id", number), KeyID: "key", Features: features.Known(),
		Document: fmt.Appendf(nil, "{apiVersion: skeg.dev/v1, kind: Node, role: worker, name: %s, address: %s, %s}", name, at, more),
	}
}

// joinAtOnce spreads the requests over the daemons, and returns the refusals.
func (d daemons) joinAtOnce(ctx context.Context, count int, request func(int) JoinRequest) (refusals []error) {
	var mu sync.Mutex
	var joining sync.WaitGroup
	for i := range count {
		joining.Go(func() {
			if _, _, err := d[i%len(d)].Join(ctx, request(i)); err != nil {
				mu.Lock()
				defer mu.Unlock()
				refusals = append(refusals, err)
			}
		})
	}
	joining.Wait()
	return refusals
}

func TestTokens(t *testing.T) {
	d, ctx := startDaemons(t), t.Context()
	join := func(request JoinRequest) error {
		_, _, err := d[0].Join(ctx, request)
		return err
	}

	t.Run("uses are counted exactly when workers join at once", func(t *testing.T) {
		const uses, machines = 200, 230
		issued := d.token(t, TokenRequest{Pool: "gpu", Uses: uses})
		refusals := d.joinAtOnce(ctx, machines, func(i int) JoinRequest { return joinRequest(issued, i, fmt.Sprint("w", i), "") })
		assert.Len(t, refusals, machines-uses)
		for _, err := range refusals {
			assert.ErrorContains(t, err, "it is spent: all its 200 uses")
		}
		state, err := d[1].Store.Current(ctx)
		require.NoError(t, err)
		require.Len(t, state.Members, uses)
		for _, member := range state.Members {
			assert.Equal(t, "gpu", member.Pool)
		}
		assert.EqualValues(t, uses, d.used(t, issued))
	})

	t.Run("of the machines that ask for one name at once, one gets it", func(t *testing.T) {
		issued := d.token(t, TokenRequest{Uses: records.UnlimitedUses})
		refusals := d.joinAtOnce(ctx, 10, func(i int) JoinRequest { return joinRequest(issued, 300+i, "twin", "") })
		assert.Len(t, refusals, 9)
		for _, err := range refusals {
			assert.ErrorContains(t, err, "already has twin")
		}
		assert.EqualValues(t, 1, d.used(t, issued))
	})

	t.Run("a repeated join is one use, even if it was the last", func(t *testing.T) {
		for i, request := range []TokenRequest{{}, {Pool: "gpu"}, {Uses: 2}} {
			issued := d.token(t, request)
			if request.Uses == 2 {
				require.NoError(t, join(joinRequest(issued, 410, "first", "")))
			}
			repeated := joinRequest(issued, 400+i, fmt.Sprint("again", i), "")
			assert.Empty(t, d.joinAtOnce(ctx, 4, func(int) JoinRequest { return repeated }))
			_, err := d[0].Requirements(ctx, repeated)
			assert.NoError(t, err)
			assert.Equal(t, max(request.Uses, 1), d.used(t, issued))
			assert.ErrorContains(t, join(joinRequest(issued, 420, "late", "")), "it is spent")
		}
	})

	t.Run("only the holder of the secret learns why a token is refused", func(t *testing.T) {
		revoked := d.token(t, TokenRequest{Uses: 5})
		_, err := d[1].RevokeToken(ctx, revoked.ID)
		require.NoError(t, err)
		for reason, issued := range map[string]token.Token{"has been revoked": revoked, "expired at": d.token(t, TokenRequest{TTL: time.Nanosecond})} {
			request := joinRequest(issued, 500, "refused", "")
			_, err := d[0].Requirements(ctx, request)
			assert.ErrorContains(t, err, reason)
			assert.ErrorContains(t, join(request), reason)
			request.TokenSecret = token.Hash(issued.Secret) // what etcd holds
			assert.Equal(t, errUnknownToken, join(request))
		}
	})

	t.Run("a token for many takes nothing over", func(t *testing.T) {
		issued := d.token(t, TokenRequest{Uses: 5})
		require.NoError(t, join(joinRequest(issued, 600, "pending", "")))
		sameAddress := joinRequest(issued, 600, "other", "")
		sameAddress.MemberID = "other"
		assertError(t, join(sameAddress), change.Invalid, "already has pending")
		for name, want := range map[string]string{"pending": "already has pending", "foreign": "Kubernetes already has a Node foreign", "all": "stands for every node"} {
			assertError(t, join(joinRequest(issued, 601, name, "")), change.Invalid, want)
		}
		assert.EqualValues(t, 1, d.used(t, issued))
		assert.NoError(t, join(joinRequest(d.token(t, TokenRequest{}), 601, "pending", "")), "a token for one replaces an abandoned join")
	})

	t.Run("the pool is the token's", func(t *testing.T) {
		gpu, plain := d.token(t, TokenRequest{Pool: "gpu"}), d.token(t, TokenRequest{})
		assertError(t, join(joinRequest(gpu, 700, "chooser", "pool: other")), change.Invalid, "the token is for the pool gpu")
		assertError(t, join(joinRequest(plain, 700, "chooser", "pool: gpu")), change.Invalid, "the token is for no pool")
		request := joinRequest(gpu, 700, "chooser", "")
		required, err := d[0].Requirements(ctx, request)
		require.NoError(t, err)
		assert.Equal(t, "1.33.4", required.Kubelet.Version.String())
		request.Features = nil
		assertError(t, join(request), change.Invalid, "chooser is too old for pool")
		_, _, err = d[0].CreateToken(ctx, TokenRequest{Role: config.RoleWorker, Pool: "cpu"})
		assertError(t, err, change.Invalid, `there is no pool "cpu"; the cluster has [gpu]`)
	})
}

// An earlier daemon reads only a token's hash, role, expiry and UsedBy. It admits a node if UsedBy is empty or the node's ID.
func TestAnEarlierDaemonTakesWhatItCannotCountToBeSpent(t *testing.T) {
	assert.NotRegexp(t, idPattern, records.UsedByNobody)
	for _, request := range []TokenRequest{{Pool: "gpu"}, {Uses: 2}, {Uses: records.UnlimitedUses}} {
		request.Role = config.RoleWorker
		stored, err := newToken(request, time.Now())
		require.NoError(t, err)
		assert.Equal(t, records.UsedByNobody, stored.Use("id").UsedBy)
		request.Role = config.RoleControlPlane
		_, err = newToken(request, time.Now())
		assertError(t, err, change.Invalid, "works once")
	}
	revoked := records.Token{}.Use("id").Revoke()
	assert.Equal(t, records.UsedByNobody, revoked.UsedBy)
	assert.EqualValues(t, 1, revoked.Admitted())
}

func TestANewWorkerGetsThePoolThatIsStillRollingOut(t *testing.T) {
	m, state := newCluster(t)
	roots, err := pki.NewRoots(time.Now())
	require.NoError(t, err)
	m.Store, err = store.New(etcdtest.Start(t), roots.StoreKey)
	require.NoError(t, err)
	require.NoError(t, m.Store.Bootstrap(t.Context(), state.Head))
	state.Head.Number++
	state.Head.Config.Kubernetes.Version.Minor++
	state.Head.Config.Pools = []config.Pool{{Name: "gpu", Kubelet: config.PoolKubelet{Version: state.Head.Config.Kubernetes.Version, Config: config.JSON(`{"maxPods":20}`)}}}

	settings, err := m.initialKubelet(t.Context(), state, "gpu")
	require.NoError(t, err)
	assert.JSONEq(t, `{"maxPods":20}`, string(settings.Inputs.Kubelet))
	assert.Equal(t, "1.34.3", settings.Version.String(), "a kubelet is never newer than an API server")
}
