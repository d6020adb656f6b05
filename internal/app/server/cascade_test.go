package server

import (
	"context"
	"crypto/tls"
	"net/netip"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/types/known/durationpb"

	skegv1 "github.com/skeg-project/skeg/api/skeg/v1"
	"github.com/skeg-project/skeg/internal/cluster/features"
	"github.com/skeg-project/skeg/internal/controllers/unlisted"
	"github.com/skeg-project/skeg/internal/model/records"
	"github.com/skeg-project/skeg/internal/pki/credential"
	"github.com/skeg-project/skeg/pkg/client"
	"github.com/skeg-project/skeg/pkg/config"
	"github.com/skeg-project/skeg/pkg/resources"
)

// reportFeatures makes the control-plane nodes say that their daemons know some features.
func (c *testCluster) reportFeatures(known []records.Feature) {
	for _, n := range []*testNode{c.n1, c.n2} {
		report := resources.New(resources.Current, unlisted.Report{Report: records.Report{Revision: 1, Features: known}})
		require.NoError(c.t, n.State.Destroy(c.t.Context(), report.Metadata()))
		require.NoError(c.t, n.State.Create(c.t.Context(), report))
	}
	c.eventually(func() bool {
		state, err := c.n1.Store.Current(c.t.Context())
		return err == nil && len(state.Reports["n1"].Features) == len(known) && len(state.Reports["n2"].Features) == len(known)
	}, "the nodes have reported")
}

func (n *testNode) issueAdmin(ctx context.Context, as tls.Certificate, name string, ttl time.Duration) (tls.Certificate, error) {
	key, public, _ := credential.NewKey()
	issued, err := n.api(as).IssueCredential(ctx, &skegv1.IssueCredentialRequest{Role: "admin", Name: name, PublicKey: public, Ttl: durationpb.New(ttl)})
	if err != nil {
		return tls.Certificate{}, err
	}
	return tls.X509KeyPair(issued.GetCertificate(), key)
}

func TestACascadeTakesAllThatFollowedFromACredential(t *testing.T) {
	c, ctx := startCluster(t), testContext(t)
	admin := c.as(credential.Admin)
	leaked := must(c.n1.issueAdmin(ctx, admin, "leaked", time.Hour))
	between := must(c.n1.issueAdmin(ctx, leaked, "between", time.Hour))
	lasting := must(c.n2.issueAdmin(ctx, between, "lasting", credential.MaxLifetime))
	sibling := must(c.n1.issueAdmin(ctx, admin, "sibling", credential.MaxLifetime))
	token := func(as tls.Certificate) string {
		return must(c.n1.api(as).CreateToken(ctx, &skegv1.CreateTokenRequest{Role: "worker"})).GetId()
	}
	taken, kept := token(lasting), token(sibling)
	require.NoError(t, c.n1.Store.PutToken(ctx, "early", records.Token{Role: config.RoleWorker, Expires: time.Now().Add(time.Hour)}))

	// The link between the two outlasts its own expiry.
	require.NoError(t, c.n1.Store.Collect(ctx, must(c.n1.Store.Current(ctx)), time.Now().Add(24*time.Hour)))
	listed := c.listed(ctx, admin)[idOf(lasting)]
	assert.Equal(t, "between", listed.GetIssuerName())
	assert.Equal(t, []string{idOf(between), idOf(leaked), idOf(admin)}, listed.GetLineage())

	request := &skegv1.RevokeCredentialRequest{Id: idOf(leaked), Cascade: true}
	c.reportFeatures([]records.Feature{features.FleetTokens})
	_, err := c.n1.api(admin).RevokeCredential(ctx, request)
	assert.ErrorContains(t, err, "too old for credentials revoke --cascade")
	c.reportFeatures(features.Known())
	_, err = c.n1.api(lasting).RevokeCredential(ctx, request)
	assert.ErrorContains(t, err, "would be revoked too")
	require.Equal(t, codes.OK, c.n1.versionCode(ctx, leaked))

	cascade := must(c.n1.api(admin).RevokeCredential(ctx, request)).GetCascade()
	assert.Len(t, cascade.GetCredentials(), 2)
	require.Len(t, cascade.GetUnattributed(), 1)
	assert.Equal(t, "early", cascade.GetUnattributed()[0].GetId())
	for _, held := range []tls.Certificate{leaked, between, lasting} {
		assert.Equal(t, codes.Unauthenticated, c.n1.versionCode(ctx, held))
	}
	assert.Equal(t, codes.OK, c.n1.versionCode(ctx, sibling))
	tokens := must(c.n1.Store.Tokens(ctx))
	assert.Equal(t, []bool{true, false}, []bool{tokens[taken].Revoked, tokens[kept].Revoked})
}

func TestNothingThatIsIssuedDuringACascadeSurvivesIt(t *testing.T) {
	c, ctx := startCluster(t), testContext(t)
	c.reportFeatures(features.Known())
	admin := c.as(credential.Admin)
	root := must(c.n1.issueAdmin(ctx, admin, "root", time.Hour))
	var issuing, begun sync.WaitGroup
	returned := make([][]string, 3)
	for n := range returned {
		begun.Add(1)
		issuing.Go(func() {
			started := sync.OnceFunc(begun.Done)
			defer started()
			for held, err := root, error(nil); ; started() {
				if held, err = c.n2.issueAdmin(ctx, held, "next", time.Hour); err != nil {
					return
				}
				returned[n] = append(returned[n], idOf(held))
			}
		})
	}
	begun.Wait()
	must(c.n1.api(admin).RevokeCredential(ctx, &skegv1.RevokeCredentialRequest{Id: idOf(root), Cascade: true}))
	issuing.Wait()
	revoked := must(c.n1.Store.Current(ctx)).Revoked
	for _, ids := range returned {
		require.NotEmpty(t, ids)
		for _, id := range ids {
			assert.True(t, revoked.Has(id), id)
		}
	}

	// This cascade has got no further than its mark, so the child's own credential is not revoked yet.
	parent := must(c.n1.issueAdmin(ctx, admin, "parent", time.Hour))
	child := must(c.n1.issueAdmin(ctx, parent, "child", time.Hour))
	require.NoError(t, c.n1.Store.MarkCascading(ctx, must(c.n1.Store.Credentials(ctx))[idOf(parent)]))
	_, err := c.n2.issueAdmin(ctx, child, "late", time.Hour)
	assert.ErrorContains(t, err, "revoked with --cascade")
	_, err = c.n2.api(child).CreateToken(ctx, &skegv1.CreateTokenRequest{Role: "worker"})
	assert.ErrorContains(t, err, "revoked with --cascade")
}

func TestAWorkerIsNotTakenForAControlPlaneNode(t *testing.T) {
	c, ctx := startCluster(t), testContext(t)
	admin := c.as(credential.Admin)
	c.eventually(func() bool { return c.n1.versionCode(to(ctx, "w1"), admin) == codes.OK }, "the worker has its certificate")
	_, err := skegv1.NewClusterServiceClient(must(c.n1.Clients.Peer(records.Member{Address: c.w1.member.Address}))).Version(ctx, &skegv1.VersionRequest{})
	assert.ErrorContains(t, err, "is w1, whose certificate lacks the role skeg:node")

	own := must(must(client.LoadConfig(c.n1.Dir.Skegconfig())).Current())
	own.Endpoints = []string{netip.AddrPortFrom(c.w1.member.Address, skegv1.Port).String()}
	api := must(client.New(own))
	defer api.Close()
	for node, want := range map[string]codes.Code{"": codes.OK, "w1": codes.OK, c.w1.member.Address.String(): codes.OK, "n1": codes.FailedPrecondition} {
		_, err := api.Cluster().Version(client.WithNode(ctx, node), &skegv1.VersionRequest{})
		assert.Equal(t, want, status.Code(err), node)
	}
	before := len(c.w1.entries())
	_, err = api.Cluster().PrepareKeys(ctx, &skegv1.PrepareKeysRequest{})
	assert.Equal(t, codes.FailedPrecondition, status.Code(err))
	assert.ErrorContains(t, err, "w1 is a worker")
	assert.Len(t, c.w1.entries(), before, "the worker has seen no request")

	for method, rule := range policy {
		if strings.HasPrefix(method, "/"+skegv1.ClusterService_ServiceDesc.ServiceName+"/") {
			assert.Equal(t, !rule.onWorker, skegv1.NeedsControlPlane(method), method)
		}
	}
}
