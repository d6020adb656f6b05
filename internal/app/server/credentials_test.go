package server

import (
	"context"
	"crypto/rand"
	"crypto/tls"
	"crypto/x509"
	"errors"
	"os"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	healthv1 "google.golang.org/grpc/health/grpc_health_v1"
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/types/known/durationpb"

	skegv1 "github.com/skeg-project/skeg/api/skeg/v1"
	"github.com/skeg-project/skeg/internal/cluster/peerpb"
	"github.com/skeg-project/skeg/internal/cluster/rollout"
	"github.com/skeg-project/skeg/internal/cluster/store"
	"github.com/skeg-project/skeg/internal/controllers/secrets"
	"github.com/skeg-project/skeg/internal/model/records"
	"github.com/skeg-project/skeg/internal/pki/credential"
	"github.com/skeg-project/skeg/internal/pki/pki"
	"github.com/skeg-project/skeg/pkg/client"
)

// watch opens a stream that the server never ends by itself.
func (n *testNode) watch(ctx context.Context, as tls.Certificate) healthv1.Health_WatchClient {
	stream, err := healthv1.NewHealthClient(n.dial(as)).Watch(ctx, &healthv1.HealthCheckRequest{})
	require.NoError(n.cluster.t, firstError(stream, err))
	return stream
}

func (n *testNode) versionCode(ctx context.Context, as tls.Certificate) codes.Code {
	_, err := n.api(as).Version(ctx, &skegv1.VersionRequest{})
	return status.Code(err)
}

func (c *testCluster) listed(ctx context.Context, as tls.Certificate) map[string]*skegv1.Credential {
	response, err := c.n2.api(as).ListCredentials(ctx, &skegv1.ListCredentialsRequest{})
	require.NoError(c.t, err)
	byID := map[string]*skegv1.Credential{}
	for _, listed := range response.GetCredentials() {
		byID[listed.GetId()] = listed
	}
	return byID
}

func TestARevocationHoldsOnEveryNodeWithoutEtcdAndAfterARestore(t *testing.T) {
	c, ctx := startCluster(t), testContext(t)
	admin := c.as(credential.Admin)
	key, public, err := credential.NewKey()
	require.NoError(t, err)
	issued, err := c.n1.api(admin).IssueCredential(ctx, &skegv1.IssueCredentialRequest{Role: "reader", Name: "dashboard", PublicKey: public})
	require.NoError(t, err)
	held, err := tls.X509KeyPair(issued.GetCertificate(), key)
	require.NoError(t, err)
	id := idOf(held)
	assert.Equal(t, idOf(admin), c.listed(ctx, admin)[id].GetIssuer())

	streams := []healthv1.Health_WatchClient{c.n1.watch(ctx, held), c.n2.watch(ctx, held), c.w1.watch(ctx, held), c.n1.watch(to(ctx, "w1"), held)}
	_, err = c.n1.api(admin).RevokeCredential(ctx, &skegv1.RevokeCredentialRequest{Id: id})
	require.NoError(t, err)
	assert.Equal(t, codes.Unauthenticated, c.n1.versionCode(ctx, held))
	for _, stream := range streams {
		assert.ErrorContains(t, lastError(stream, nil), "has been revoked")
	}
	refusedEverywhere := func(when string) {
		for _, n := range c.nodes() {
			assert.Equal(t, codes.Unauthenticated, n.versionCode(ctx, held), "%s, %s", n.member.Name, when)
			assert.Equal(t, codes.OK, n.versionCode(ctx, admin), "%s, %s", n.member.Name, when)
		}
		assert.Equal(t, codes.Unauthenticated, c.n2.versionCode(forwardedFor(ctx, held), c.n1.identity()), "forwarded by a node that has not heard, %s", when)
	}
	refusedEverywhere("at once")

	for _, n := range c.nodes() {
		c.eventually(func() bool { return n.Dir.Revoked(time.Now()).Has(id) }, "the revocation is on disk")
		n.stop()
	}
	c.etcd.Stop()
	for _, n := range c.nodes() {
		n.start()
	}
	refusedEverywhere("after a restart with etcd down")

	for _, n := range c.nodes() {
		n.stop()
	}
	c.bootstrap()
	restored := must(store.New(c.etcd.Client(), c.roots.StoreKey))
	require.False(t, must(restored.Read(ctx)).Revoked.Has(id), "the new etcd must lack the revocation")
	for _, n := range c.nodes() {
		n.Seed.Epoch++
		n.start()
	}
	refusedEverywhere("in a new epoch, whose etcd is older than the revocation")
	var state *records.ClusterState
	c.eventually(func() bool {
		state, err = c.n1.Store.Current(ctx)
		return err == nil && state.Revoked.Has(id)
	}, "etcd has the revocation again")
	assert.True(t, c.listed(ctx, admin)[id].GetRevoked())

	require.NoError(t, c.n1.Store.Collect(ctx, state, time.Now()))
	assert.Contains(t, c.listed(ctx, admin), id)
	require.NoError(t, c.n1.Store.Collect(ctx, state, time.Now().Add(24*time.Hour)))
	records, err := c.n1.Store.Credentials(ctx)
	require.NoError(t, err)
	assert.NotContains(t, records, id)
}

func TestTheFirstSkegconfigCanBeRevokedUnusedAndOnesOwnNeedsForce(t *testing.T) {
	c, ctx := startCluster(t), testContext(t)
	file, err := client.LoadConfig(c.n1.Dir.Skegconfig())
	require.NoError(t, err)
	first, err := tls.X509KeyPair(file.Contexts["test"].Crt, file.Contexts["test"].Key)
	require.NoError(t, err)
	admin, unused := c.as(credential.Admin), c.as(credential.Reader)
	c.eventually(func() bool { return c.listed(ctx, admin)[idOf(first)] != nil }, "the first skegconfig is listed")
	revoke := func(id string, force bool) codes.Code {
		_, err := c.n2.api(admin).RevokeCredential(ctx, &skegv1.RevokeCredentialRequest{Id: id, Force: force})
		return status.Code(err)
	}
	assert.Equal(t, codes.InvalidArgument, revoke("../x", true))
	assert.Equal(t, codes.NotFound, revoke(idOf(unused), false))
	assert.Equal(t, codes.InvalidArgument, revoke(idOf(admin), false))
	assert.Equal(t, codes.OK, revoke(idOf(first), false))
	assert.Equal(t, codes.OK, revoke(idOf(unused), true))
	assert.Equal(t, codes.OK, revoke(idOf(admin), true))
	for _, held := range []tls.Certificate{first, unused, admin} {
		assert.Equal(t, codes.Unauthenticated, c.n2.versionCode(ctx, held))
	}
}

func TestABadRequestGetsNoCredential(t *testing.T) {
	s := &server{}
	_, public, err := credential.NewKey()
	require.NoError(t, err)
	for _, request := range []*skegv1.IssueCredentialRequest{
		{PublicKey: public}, {Role: "node", PublicKey: public}, {Role: "worker", PublicKey: public}, {Role: "reader"},
		{Role: "reader", PublicKey: public, Name: "system:kube-scheduler"}, {Role: "reader", PublicKey: public, Name: "a\x1b[2J"},
		{Role: "reader", PublicKey: public, Name: rollout.Author}, {Role: "reader", PublicKey: public, Ttl: durationpb.New(-time.Hour)},
		{Role: "reader", PublicKey: public, Ttl: durationpb.New(2 * credential.MaxLifetime)},
	} {
		_, err := s.IssueCredential(t.Context(), request)
		assert.Equal(t, codes.InvalidArgument, status.Code(err), request)
	}
}

func TestAStreamEndsWithItsCallersCertificateButNotWithANodes(t *testing.T) {
	c, ctx := startCluster(t), testContext(t)
	c.w1.stop()
	// If the machine is so slow that the certificates expire before the streams open, retry with longer lifetimes.
	for lifetime := 3 * time.Second; ; lifetime *= 2 {
		shortLived := func(n *testNode) tls.Certificate {
			pair, ca := n.identity(), must(c.roots.API.TLS())
			template := *pair.Leaf
			template.NotAfter = time.Now().Add(lifetime)
			pair.Certificate, pair.Leaf = [][]byte{must(x509.CreateCertificate(rand.Reader, &template, ca.Leaf, template.PublicKey, ca.PrivateKey))}, nil
			return pair
		}
		worker, node, lasting := shortLived(c.w1), shortLived(c.n2), c.as(credential.Admin)
		held := c.sign(credential.Reader, time.Now(), lifetime+time.Second)
		following, followErr := peerpb.NewPeerServiceClient(c.n1.dial(worker)).Follow(ctx)
		forwarded, forwardErr := healthv1.NewHealthClient(c.n1.dial(node)).Watch(forwardedFor(ctx, lasting), &healthv1.HealthCheckRequest{})
		direct, directErr := healthv1.NewHealthClient(c.n2.dial(held)).Watch(to(ctx, "n1"), &healthv1.HealthCheckRequest{})
		if err := errors.Join(firstError(following, followErr), firstError(forwarded, forwardErr), firstError(direct, directErr)); err != nil {
			require.ErrorContains(t, err, "expired")
			continue
		}
		assert.ErrorContains(t, lastError(direct, nil), "expired")

		// A revocation changes the worker's state and ends the forwarded stream, which shows that both streams were still open.
		_, err := c.n1.api(lasting).RevokeCredential(ctx, &skegv1.RevokeCredentialRequest{Id: idOf(lasting), Force: true})
		require.NoError(t, err)
		assert.NoError(t, firstError(following, nil))
		assert.ErrorContains(t, lastError(forwarded, nil), "revoked")
		return
	}
}

func TestAForwardedStreamOutlastsRenewalsOfTheNodesCertificate(t *testing.T) {
	c, ctx := startCluster(t), to(testContext(t), "n1")
	reader, admin := c.as(credential.Reader), c.as(credential.Admin)
	stream := c.n2.watch(ctx, reader)
	node := c.n2.Document.Get().Config
	var last *grpc.ClientConn
	for range 3 {
		// The node's own controller may be renewing at the same time, so retry until the renewal succeeds.
		c.eventually(func() bool {
			_ = os.Remove(pki.SkegNode.Cert(c.n2.Dir.PKI()))
			return secrets.Prepare(c.n2.Dir.PKI(), c.n2.Seed, c.n2.Keyring.Keys(), &c.head.Config, &node) == nil
		}, "the certificate is issued again")
		conn := must(c.n2.Clients.Peer(c.n1.member))
		require.NotSame(t, last, conn, "new calls must show the new certificate")
		last = conn
	}
	_, err := c.n1.api(admin).RevokeCredential(ctx, &skegv1.RevokeCredentialRequest{Id: idOf(reader)})
	require.NoError(t, err)
	assert.ErrorContains(t, lastError(stream, nil), "revoked", "nothing else has ended the stream")
}

func TestAConnectionThatCameBeforeItsCertificateWasValidIsServedOnceItIs(t *testing.T) {
	c, ctx := startCluster(t), testContext(t)
	// If the machine is so slow that the certificate is valid by the first call, retry with one that starts later.
	for ahead := 2 * time.Second; ; ahead *= 2 {
		api := c.n1.api(c.sign(credential.Reader, time.Now().Add(pki.Backdate+ahead), time.Hour))
		ask := func() error {
			_, err := api.Version(ctx, &skegv1.VersionRequest{})
			return err
		}
		if err := ask(); err != nil {
			require.ErrorContains(t, err, "not yet valid")
			c.eventually(func() bool { return ask() == nil }, "the same connection is served")
			return
		}
	}
}

func must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}

func TestHealthWarnsOfCertificatesThatExpireSoon(t *testing.T) {
	const day = 24 * time.Hour
	now := time.Now()
	roots := must(pki.NewRoots(now))
	end := must(roots.API.Certificate()).NotAfter
	warnings := func(now time.Time, life, left time.Duration) int {
		var w warnings
		w.expiries(roots, credential.Credential{Issued: now.Add(left - life), Expires: now.Add(left)}, now)
		return len(w)
	}
	assert.Zero(t, warnings(now, time.Hour, time.Hour))
	assert.Zero(t, warnings(now, time.Hour, 7*time.Minute))
	assert.Equal(t, 1, warnings(now, time.Hour, 5*time.Minute))
	assert.Zero(t, warnings(now, 365*day, 31*day))
	assert.Equal(t, 1, warnings(now, 365*day, 29*day))
	assert.Zero(t, warnings(end.Add(-366*day), day, day))
	assert.Equal(t, 4, warnings(end.Add(-364*day), day, day))
}
