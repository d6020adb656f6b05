package nodeclient

import (
	"bytes"
	"context"
	"fmt"
	"maps"
	"math/rand/v2"
	"net/netip"
	"os"
	"slices"
	"strings"
	"time"

	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/connectivity"
	"google.golang.org/grpc/credentials"
	"google.golang.org/grpc/keepalive"
	"google.golang.org/grpc/status"

	skegv1 "github.com/skeg-project/skeg/api/skeg/v1"
	"github.com/skeg-project/skeg/internal/pki"
	"github.com/skeg-project/skeg/internal/store"
)

const peerCallTimeout = 15 * time.Second

// Peer returns the connection to the daemon at an address.
func (c *Clients) Peer(address netip.Addr) (*grpc.ClientConn, error) {
	c.mu.Lock()
	defer c.mu.Unlock()
	// A connection keeps the certificate of its handshake, and the peer would come to refuse that as expired.
	// Streams go on over the old connections, which a later renewal closes once they have fallen idle.
	if identity, err := os.ReadFile(pki.SkegNode.Cert(c.dir)); err == nil && !bytes.Equal(identity, c.identity) {
		c.retired = slices.AppendSeq(slices.DeleteFunc(c.retired, closeIfUnused), maps.Values(c.peers))
		c.identity, c.peers = identity, map[netip.Addr]*grpc.ClientConn{}
	}
	if conn, ok := c.peers[address]; ok {
		conn.ResetConnectBackoff()
		return conn, nil
	}
	conn, err := grpc.NewClient("passthrough:///"+netip.AddrPortFrom(address, skegv1.Port).String(), append(promptly(),
		grpc.WithTransportCredentials(credentials.NewTLS(c.clientTLS(c.roots.API, pki.SkegNode))),
		grpc.WithKeepaliveParams(keepalive.ClientParameters{Time: pingEvery, Timeout: dialTimeout}),
		grpc.WithDefaultCallOptions(grpc.MaxCallRecvMsgSize(skegv1.MaxResponse)),
		grpc.WithIdleTimeout(time.Minute))...)
	if err == nil {
		c.peers[address] = conn
	}
	return conn, err
}

// closeIfUnused relies on the idle timeout, which takes a connection that has no calls out of the ready state.
func closeIfUnused(conn *grpc.ClientConn) (closed bool) {
	if conn.GetState() == connectivity.Ready {
		return false
	}
	conn.Close()
	return true
}

// Removed reports whether a peer has answered that this node is no longer a member.
func Removed(err error) bool { return status.Code(err) == codes.PermissionDenied }

// AnyPeer tries the control-plane members in a random order, which spreads workers over them, until a call succeeds.
func (c *Clients) AnyPeer(ctx context.Context, members map[string]store.Member, call func(context.Context, skegv1.PeerServiceClient) error) error {
	peers := slices.DeleteFunc(slices.Collect(maps.Values(members)), store.Member.Worker)
	rand.Shuffle(len(peers), func(i, j int) { peers[i], peers[j] = peers[j], peers[i] })
	var failures []string
	for _, peer := range peers {
		conn, err := c.Peer(peer.Address)
		if err == nil {
			err = call(ctx, skegv1.NewPeerServiceClient(conn))
		}
		if err == nil || Removed(err) || ctx.Err() != nil {
			return err
		}
		if status.Code(err) == codes.InvalidArgument { // any other would say the same
			return fmt.Errorf("%s refuses: %s", peer.Name, status.Convert(err).Message())
		}
		failures = append(failures, peer.Name+": "+status.Convert(err).Message())
	}
	slices.Sort(failures)
	return fmt.Errorf("no control-plane node serves this worker (%s)", strings.Join(failures, "; "))
}

// Renew asks for a worker's certificates, for the address that it has now.
func (c *Clients) Renew(ctx context.Context, members map[string]store.Member) (certificates pki.WorkerCertificates, err error) {
	err = c.AnyPeer(ctx, members, func(ctx context.Context, peer skegv1.PeerServiceClient) error {
		ctx, cancel := context.WithTimeout(ctx, peerCallTimeout)
		defer cancel()
		reply, err := peer.Renew(ctx, &skegv1.RenewRequest{Address: c.node.Address.String()})
		certificates = pki.WorkerCertificates{Node: reply.GetNodeCertificate(), Probe: reply.GetProbeCertificate()}
		return err
	})
	return certificates, err
}

// KubeletToken asks for a bootstrap token for a worker's kubelet.
func (c *Clients) KubeletToken(ctx context.Context, members map[string]store.Member) (token string, expires time.Time, err error) {
	err = c.AnyPeer(ctx, members, func(ctx context.Context, peer skegv1.PeerServiceClient) error {
		ctx, cancel := context.WithTimeout(ctx, peerCallTimeout)
		defer cancel()
		reply, err := peer.KubeletToken(ctx, &skegv1.KubeletTokenRequest{})
		token, expires = reply.GetToken(), reply.GetExpires().AsTime()
		return err
	})
	return token, expires, err
}
