package clients

import (
	"bytes"
	"context"
	"crypto/tls"
	"fmt"
	"maps"
	"net/netip"
	"os"
	"slices"
	"time"

	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/connectivity"
	"google.golang.org/grpc/keepalive"
	"google.golang.org/grpc/status"

	skegv1 "github.com/skeg-project/skeg/api/skeg/v1"
	"github.com/skeg-project/skeg/internal/cluster/peerpb"
	"github.com/skeg-project/skeg/internal/model/records"
	"github.com/skeg-project/skeg/internal/pkg/livetls"
	"github.com/skeg-project/skeg/internal/pki/pki"
)

// server is what the certificate of another daemon must show. One CA signs for all nodes, so an address alone would let a worker that
// has taken a control-plane node's address pose as that node.
type server struct {
	address netip.Addr
	group   string
}

func (s server) verify(state tls.ConnectionState) error {
	if subject := state.PeerCertificates[0].Subject; !slices.Contains(subject.Organization, s.group) {
		return fmt.Errorf("the node at %s is %s, whose certificate lacks the role %s", s.address, subject.CommonName, s.group)
	}
	return nil
}

// Peer returns the connection to a member's daemon.
func (c *Clients) Peer(member records.Member) (*grpc.ClientConn, error) {
	wanted := server{member.Address, pki.NodeGroup}
	if member.Worker() {
		wanted.group = pki.WorkerGroup
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	// A connection keeps the certificate of its handshake, and the peer would refuse that certificate once it expired. So new
	// calls get new connections after a renewal. Open streams go on over the old connections, which a later renewal closes once
	// they are idle.
	if identity, err := os.ReadFile(pki.SkegNode.Cert(c.dir)); err == nil && !bytes.Equal(identity, c.identity) {
		c.retired = slices.AppendSeq(slices.DeleteFunc(c.retired, closeIfUnused), maps.Values(c.peers))
		c.identity, c.peers = identity, map[server]*grpc.ClientConn{}
	}
	if conn, ok := c.peers[wanted]; ok {
		// Reset only after a failure: ResetConnectBackoff reads a map without its lock, and gRPC writes that map while connecting.
		if conn.GetState() == connectivity.TransientFailure {
			conn.ResetConnectBackoff()
		}
		return conn, nil
	}
	conn, err := grpc.NewClient("passthrough:///"+netip.AddrPortFrom(member.Address, skegv1.Port).String(), append(fastReconnect(),
		livetls.DialOption(func() (*tls.Config, error) {
			settings := c.clientTLS(pki.SkegCA, pki.SkegNode)
			settings.VerifyConnection = wanted.verify
			return settings, nil
		}),
		grpc.WithKeepaliveParams(keepalive.ClientParameters{Time: pingEvery, Timeout: dialTimeout}),
		grpc.WithDefaultCallOptions(grpc.MaxCallRecvMsgSize(skegv1.MaxResponse)),
		grpc.WithIdleTimeout(time.Minute))...)
	if err == nil {
		c.peers[wanted] = conn
	}
	return conn, err
}

// DropRetired closes the connections to other daemons if a CA is no longer trusted, since that CA may have vouched for them.
func (c *Clients) DropRetired(keys pki.Keys) {
	c.mu.Lock()
	defer c.mu.Unlock()
	before := c.trusted
	if c.trusted = keys.Bundle(pki.SkegCA); before == "" || before == c.trusted || keys.Rotation.TrustsBoth() {
		return
	}
	for _, conn := range slices.AppendSeq(c.retired, maps.Values(c.peers)) {
		conn.Close()
	}
	c.retired, c.peers = nil, map[server]*grpc.ClientConn{}
}

// closeIfUnused closes a connection that has no calls. It relies on gRPC's idle timeout to take such a connection out of Ready.
func closeIfUnused(conn *grpc.ClientConn) (closed bool) {
	if conn.GetState() == connectivity.Ready {
		return false
	}
	conn.Close()
	return true
}

// Removed reports whether a peer has answered that this node is no longer a member.
func Removed(err error) bool { return status.Code(err) == codes.PermissionDenied }

// ProposeKeys gives a control-plane node an encoded set of keys.
func (c *Clients) ProposeKeys(ctx context.Context, member records.Member, keys []byte) error {
	conn, err := c.Peer(member)
	if err == nil {
		_, err = peerpb.NewPeerServiceClient(conn).ProposeKeys(ctx, &peerpb.ProposeKeysRequest{Keys: keys}, grpc.WaitForReady(true))
	}
	return err
}
