package server

import (
	"context"
	"crypto/tls"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"math/rand/v2"
	"net"
	"net/http"
	"net/http/httptest"
	"net/netip"
	"sync"
	"testing"
	"time"

	cosiruntime "github.com/cosi-project/runtime/pkg/controller/runtime"
	"github.com/cosi-project/runtime/pkg/controller/runtime/options"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"go.uber.org/zap"
	"google.golang.org/grpc"
	"google.golang.org/grpc/credentials"
	"google.golang.org/grpc/metadata"
	"k8s.io/client-go/rest"

	skegv1 "github.com/skeg-project/skeg/api/skeg/v1"
	"github.com/skeg-project/skeg/internal/addons/source"
	"github.com/skeg-project/skeg/internal/app/audit"
	"github.com/skeg-project/skeg/internal/app/setup"
	"github.com/skeg-project/skeg/internal/app/support"
	"github.com/skeg-project/skeg/internal/cluster/apiusage"
	"github.com/skeg-project/skeg/internal/cluster/change"
	"github.com/skeg-project/skeg/internal/cluster/clients"
	"github.com/skeg-project/skeg/internal/cluster/membership"
	"github.com/skeg-project/skeg/internal/cluster/relay"
	"github.com/skeg-project/skeg/internal/cluster/rotation"
	"github.com/skeg-project/skeg/internal/cluster/store"
	configctrl "github.com/skeg-project/skeg/internal/controllers/config"
	etcdctrl "github.com/skeg-project/skeg/internal/controllers/etcd"
	nodesctrl "github.com/skeg-project/skeg/internal/controllers/nodes"
	"github.com/skeg-project/skeg/internal/controllers/reconcile"
	"github.com/skeg-project/skeg/internal/controllers/secrets"
	"github.com/skeg-project/skeg/internal/controllers/unlisted"
	"github.com/skeg-project/skeg/internal/etcd/admin"
	"github.com/skeg-project/skeg/internal/k8s/csr"
	"github.com/skeg-project/skeg/internal/k8s/nodes"
	"github.com/skeg-project/skeg/internal/model/component"
	"github.com/skeg-project/skeg/internal/model/configdoc"
	"github.com/skeg-project/skeg/internal/model/records"
	"github.com/skeg-project/skeg/internal/node/keyring"
	"github.com/skeg-project/skeg/internal/node/statedir"
	"github.com/skeg-project/skeg/internal/pkg/logtail"
	"github.com/skeg-project/skeg/internal/pki/credential"
	"github.com/skeg-project/skeg/internal/pki/pki"
	"github.com/skeg-project/skeg/internal/testing/etcdtest"
	"github.com/skeg-project/skeg/pkg/config"
	"github.com/skeg-project/skeg/pkg/resources"
)

// canary is placed wherever a secret can be, so that a test can search responses for it.
const canary = "c4n4ry"

const (
	canaryComponent = "{extraArgs: {token-auth-file: c4n4ry}, env: {KEY: c4n4ry}, extraFiles: {key.txt: c4n4ry}}"
	canaryCluster   = `apiVersion: skeg.dev/v1
kind: Cluster
name: test # c4n4ry
endpoint: https://localhost:6443
kubernetes: {version: 1.34.3}
apiServer: ` + canaryComponent + `
controllerManager: {env: {KEY: c4n4ry}}
scheduler: {env: {KEY: c4n4ry}}
etcd: {env: {KEY: c4n4ry}}
kubelet: {env: {KEY: c4n4ry}, config: {staticPodURLHeader: {Authorization: [c4n4ry]}}}
coreDNS: {patches: [{target: {kind: ConfigMap}, patch: {data: {key: c4n4ry}}}]}
addons:
  - {name: app, inline: "{apiVersion: v1, kind: Secret, metadata: {name: a}, stringData: {key: c4n4ry}}"}
  - name: remote
    enabled: false
    url: https://me:c4n4ry@example.com/a.yaml?token=c4n4ry
    sha256: aaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaa
`
)

// testCluster serves the API of two control-plane nodes and a worker. It has a real etcd, and the controllers that bring the
// cluster state to each node. No component runs, and the fake Kubernetes refuses every request.
type testCluster struct {
	t          *testing.T
	roots      pki.Roots
	head       *records.Revision
	etcd       *etcdtest.Member
	kubernetes *rest.Config
	n1, n2, w1 *testNode
}

type testNode struct {
	Node
	cluster *testCluster
	member  records.Member
	stop    func()
}

func startCluster(t *testing.T) *testCluster {
	t.Parallel()
	roots, err := pki.NewRoots(time.Now())
	require.NoError(t, err)
	parsed, err := configdoc.ParseCluster(configdoc.Source{Text: []byte(canaryCluster)})
	require.NoError(t, err)
	kubernetes := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) { w.WriteHeader(http.StatusForbidden) }))
	t.Cleanup(kubernetes.Close)
	c := &testCluster{
		t: t, roots: roots, kubernetes: &rest.Config{Host: kubernetes.URL},
		head: &records.Revision{Summary: records.Summary{Number: 1}, Text: canaryCluster, Config: *parsed},
	}
	subnet := fmt.Sprintf("127.%d.%d.", 64+rand.IntN(64), rand.IntN(256))
	c.n1, c.n2 = c.newNode("n1", subnet+"1", config.RoleControlPlane), c.newNode("n2", subnet+"2", config.RoleControlPlane)
	c.w1 = c.newNode("w1", subnet+"3", config.RoleWorker)
	require.NoError(t, setup.WriteSkegconfig(c.n1.Dir.Skegconfig(), pki.FirstKeys(roots), "test", c.n1.member.Address))
	c.bootstrap()
	for _, n := range c.nodes() {
		n.start()
	}
	c.eventually(func() bool { return c.w1.etcdConnected() && c.n1.etcdConnected() && c.n2.etcdConnected() }, "the nodes are in touch")
	return c
}

func (c *testCluster) nodes() []*testNode { return []*testNode{c.n1, c.n2, c.w1} }

// bootstrap starts an etcd that holds only the members and the first revision.
func (c *testCluster) bootstrap() {
	c.etcd = etcdtest.NewMember(c.t, "n1")
	c.etcd.Start()
	shared, err := store.New(c.etcd.Client(), c.roots.StoreKey)
	require.NoError(c.t, err)
	require.NoError(c.t, shared.Bootstrap(c.t.Context(), c.head))
	for _, n := range c.nodes() {
		require.NoError(c.t, shared.PutFormerMember(c.t.Context(), n.member))
	}
}

func (c *testCluster) newNode(name, address string, role config.Role) *testNode {
	t, dir := c.t, statedir.Dir(c.t.TempDir())
	text := fmt.Sprintf("{apiVersion: skeg.dev/v1, kind: Node, name: %s, address: %s, balancer: {address: %[2]s}, role: %s, ", name, address, role)
	if role == config.RoleWorker {
		text += "executor: kubelet, overrides: {kubelet: {env: {KEY: c4n4ry}}}}"
	} else {
		text += "executor: process, overrides: {apiServer: " + canaryComponent + "}}"
	}
	node, err := configdoc.ParseNode(configdoc.Source{Text: []byte(text)})
	require.NoError(t, err)
	n := &testNode{cluster: c, member: records.MemberOf("id-"+name, node), Node: Node{
		InstanceHistory: &support.InstanceHistory{}, Log: zap.NewNop(), Recent: logtail.NewRing(1 << 10),
		Dir: dir, Document: configctrl.NewNodeFile(dir.Node(), statedir.NodeDocument{Text: text, Config: *node}),
		Seed: statedir.Seed{MemberID: "id-" + name, Epoch: 1, Roots: c.roots, CachedState: statedir.CachedState{Head: c.head}},
	}}
	if n.member.Voter = role != config.RoleWorker; role == config.RoleWorker {
		n.Seed.Roots, n.Seed.CachedState.Members = c.roots.Public(), map[string]records.Member{"n1": c.n1.member}
		n.Seed.WorkerKey, n.member.Key, err = pki.NewWorkerKey()
		require.NoError(t, err)
	}
	require.NoError(t, secrets.Prepare(dir.PKI(), n.Seed, pki.FirstKeys(n.Seed.Roots), &c.head.Config, node))
	return n
}

// start boots the node from its disk, as the daemon does.
func (n *testNode) start() {
	c, t, node := n.cluster, n.cluster.t, n.Document.Get().Config
	ctx, cancel := context.WithCancel(context.Background())
	var running sync.WaitGroup
	file := n.Dir.Epoch(n.Seed.Epoch).CachedState()
	cached, found, err := file.Read()
	require.NoError(t, err)
	if n.InitialState = cached; !found {
		n.InitialState = n.Seed.CachedState
	}
	n.InitialState.Revoked = n.Dir.Revoked(time.Now())
	n.State = reconcile.NewState()
	n.Keyring, err = keyring.Open(n.Dir, n.Seed)
	require.NoError(t, err)
	n.Clients, err = clients.New(n.Dir.PKI(), n.Keyring.Keys, &node)
	require.NoError(t, err)
	n.Keyring.OnChange(n.Clients.DropRetired)

	controllers := []reconcile.Controller{configctrl.Cache(file, n.InitialState), configctrl.Node(n.Document)}
	if n.member.Worker() {
		controllers = append(controllers, nodesctrl.Follower(n.Clients, n.member, n.InitialState, ignoredLifecycle{}), configctrl.Pool(n.Document),
			secrets.WorkerPKI(secrets.WorkerDirectory(n.Dir.PKI(), n.Seed, &node), n.Keyring, n.Clients))
	} else {
		client := c.etcd.Client()
		shared, storeErr := store.New(client, c.roots.StoreKey)
		kubeNodes, nodesErr := nodes.New(c.kubernetes)
		kubelets, kubeletsErr := csr.New(c.kubernetes)
		require.NoError(t, errors.Join(storeErr, nodesErr, kubeletsErr))
		n.Clients.Admin = admin.Client{Client: client, Dial: etcdtest.Dial}
		n.ControlPlane = &ControlPlane{
			Store: shared, Relay: relay.New(shared), Nodes: kubeNodes, Kubelets: kubelets,
			CheckLease: func(context.Context, config.ComponentName) error { return nil },
			Archiver:   &etcdctrl.Archiver{Admin: admin.Client{Client: client, Dial: etcdtest.Dial}, Dir: n.Dir, Seed: n.Seed, Keys: n.Keyring.Keys},
			Members:    &membership.Manager{Self: node, Seed: n.Seed, Keys: n.Keyring.Keys, Store: shared, Clients: n.Clients, Nodes: kubeNodes, Log: n.Log, ReadNode: setup.ReadNode},
			Drafter:    &change.Drafter{Store: shared, Loader: source.NewLoader(shared.Contents)},
			Usage:      apiusage.NewRecorder(n.Dir, nil),
		}
		n.Rotation = &rotation.Work{Node: node.Name, Keys: n.Keyring.Keys, Store: shared, Etcd: n.Clients.Admin, Nodes: n.Clients}
		require.NoError(t, n.Rotation.Connect(c.kubernetes))
		running.Go(func() { assert.NoError(t, shared.Follow(ctx)) })
		controllers = append(controllers, configctrl.Watcher(shared, n.InitialState.Head), secrets.PKI(n.Dir.PKI(), n.Seed, n.Keyring),
			nodesctrl.Presence(shared, n.member, n.Relay), nodesctrl.Members())
		createResource(n, resources.Current, unlisted.EtcdMembership{EtcdMembership: statedir.EtcdMembership{Voter: true}})
		createResource(n, resources.Current, unlisted.Report{Report: records.Report{
			Fetch: records.Fetch{Notice: canary}, Components: map[config.ComponentName]records.ComponentReport{config.ComponentScheduler: {Reason: canary}},
		}})
		createResource(n, "bootstrap", resources.ManifestSpec{Error: canary})
	}
	for _, name := range component.Of(&node) {
		createResource(n, string(name), resources.ServiceSpec{Reason: canary})
	}
	runtime, err := cosiruntime.NewRuntime(reconcile.Resyncing(n.State), n.Log, options.WithMetrics(false))
	require.NoError(t, err)
	for _, controller := range controllers {
		require.NoError(t, runtime.RegisterController(controller))
	}
	listener, err := net.Listen("tcp", n.address())
	require.NoError(t, err)
	running.Go(func() { assert.NoError(t, runtime.Run(ctx)) })
	running.Go(func() { assert.NoError(t, Serve(ctx, listener, n.Node)) })
	n.stop = sync.OnceFunc(func() {
		cancel()
		running.Wait()
		_ = n.Clients.Close()
	})
	t.Cleanup(n.stop)
}

type ignoredLifecycle struct{}

func (ignoredLifecycle) Removed()                   {}
func (ignoredLifecycle) Reseed(statedir.Seed) error { return nil }

func createResource[S resources.Spec](n *testNode, id string, spec S) {
	require.NoError(n.cluster.t, n.State.Create(context.Background(), resources.New(id, spec)))
}

func (n *testNode) address() string {
	return netip.AddrPortFrom(n.member.Address, skegv1.Port).String()
}

func (n *testNode) etcdConnected() bool {
	connection, _ := reconcile.Current[unlisted.EtcdConnection](context.Background(), n.State)
	return connection.Up
}

// identity is the node's own certificate.
func (n *testNode) identity() tls.Certificate {
	pair, err := tls.LoadX509KeyPair(pki.SkegNode.Cert(n.Dir.PKI()), pki.SkegNode.Key(n.Dir.PKI()))
	require.NoError(n.cluster.t, err)
	return pair
}

func (n *testNode) dial(as ...tls.Certificate) *grpc.ClientConn {
	conn, err := grpc.NewClient("passthrough:///"+n.address(), grpc.WithNoProxy(),
		grpc.WithTransportCredentials(credentials.NewTLS(&tls.Config{RootCAs: n.cluster.roots.API.Pool(), Certificates: as})))
	require.NoError(n.cluster.t, err)
	n.cluster.t.Cleanup(func() { _ = conn.Close() })
	return conn
}

func (n *testNode) api(as tls.Certificate) skegv1.ClusterServiceClient {
	return skegv1.NewClusterServiceClient(n.dial(as))
}

// entries reads the audit log from the disk.
func (n *testNode) entries() (all []audit.Entry) {
	reader, writer := io.Pipe()
	go func() { writer.CloseWithError(audit.Open(n.Dir.Audit()).Copy(context.Background(), -1, false, writer)) }()
	for decoder := json.NewDecoder(reader); decoder.More(); {
		var entry audit.Entry
		require.NoError(n.cluster.t, decoder.Decode(&entry))
		all = append(all, entry)
	}
	return all
}

// sign makes a credential that is not recorded in etcd.
func (c *testCluster) sign(role credential.Role, issued time.Time, lifetime time.Duration) tls.Certificate {
	key, public, err := credential.NewKey()
	require.NoError(c.t, err)
	cert, err := credential.Sign(c.roots, credential.Request{Name: "a-" + string(role), Role: role, Lifetime: lifetime, PublicKey: public}, issued)
	require.NoError(c.t, err)
	pair, err := tls.X509KeyPair(cert, key)
	require.NoError(c.t, err)
	return pair
}

func (c *testCluster) as(role credential.Role) tls.Certificate {
	return c.sign(role, time.Now(), time.Hour)
}

// foreign returns an admin's credential for another cluster.
func (c *testCluster) foreign() tls.Certificate {
	roots, err := pki.NewRoots(time.Now())
	require.NoError(c.t, err)
	return (&testCluster{t: c.t, roots: roots}).as(credential.Admin)
}

func (c *testCluster) eventually(reached func() bool, what string) {
	c.t.Helper()
	require.Eventually(c.t, reached, etcdtest.Patience, 10*time.Millisecond, what)
}

func idOf(pair tls.Certificate) string {
	held, _ := credential.Of(pair.Leaf)
	return held.ID
}

func to(ctx context.Context, node string) context.Context {
	return metadata.AppendToOutgoingContext(ctx, skegv1.NodeMetadata, node)
}

// forwardedFor adds the header with which a forwarding node names the original caller.
func forwardedFor(ctx context.Context, pair tls.Certificate) context.Context {
	held, _ := credential.Of(pair.Leaf)
	claim, _ := json.Marshal(forwarded{Credential: held})
	return metadata.AppendToOutgoingContext(ctx, callerMetadata, string(claim))
}

// lastError reads a stream to its end.
func lastError[T any](stream grpc.ServerStreamingClient[T], err error) error {
	for err == nil {
		_, err = stream.Recv()
	}
	return err
}
