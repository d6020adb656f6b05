package clients

import (
	"context"
	"crypto"
	"crypto/tls"
	"crypto/x509"
	"net/netip"
	"time"

	"google.golang.org/protobuf/types/known/timestamppb"

	"github.com/skeg-project/skeg/internal/cluster/peerpb"
	"github.com/skeg-project/skeg/internal/model/records"
	"github.com/skeg-project/skeg/internal/pki/pki"
	"github.com/skeg-project/skeg/pkg/config"
)

// SignKubelet asks for a certificate for a worker's kubelet, as a pki.KubeletSigner does.
func (c *Clients) SignKubelet(ctx context.Context, members map[string]records.Member, pair pki.KubeletPair, key crypto.PublicKey) (certificate string, _ error) {
	encoded, err := x509.MarshalPKIXPublicKey(key)
	if err != nil {
		return "", err
	}
	err = c.AnyPeer(ctx, members, func(ctx context.Context, peer peerpb.PeerServiceClient) error {
		ctx, cancel := context.WithTimeout(ctx, peerCallTimeout)
		defer cancel()
		reply, err := peer.SignKubelet(ctx, &peerpb.SignKubeletRequest{Pair: string(pair), PublicKey: encoded})
		certificate = reply.GetCertificate()
		return err
	})
	return certificate, err
}

// KeyFetches asks a node what its audit log says of keys and credentials since a time.
func (c *Clients) KeyFetches(ctx context.Context, member records.Member, since time.Time) (*peerpb.KeyFetchesResponse, error) {
	conn, err := c.Peer(member)
	if err != nil {
		return nil, err
	}
	ctx, cancel := context.WithTimeout(ctx, peerCallTimeout)
	defer cancel()
	return peerpb.NewPeerServiceClient(conn).KeyFetches(ctx, &peerpb.KeyFetchesRequest{Since: timestamppb.New(since)})
}

// KubeletCertificate returns the certificate that a kubelet serves with. The arguments are as for RunningPods.
func (c *Clients) KubeletCertificate(ctx context.Context, address netip.Addr, settings config.JSON) (*x509.Certificate, error) {
	ctx, cancel := context.WithTimeout(ctx, probeTimeout)
	defer cancel()
	dialer := tls.Dialer{Config: c.clientTLS(pki.CA, pki.SkegProbe)}
	conn, err := dialer.DialContext(ctx, "tcp", kubeletAt(address, settings).String())
	if err != nil {
		return nil, err
	}
	defer conn.Close()
	return conn.(*tls.Conn).ConnectionState().PeerCertificates[0], nil
}
