package nodeclient

import (
	"context"
	"crypto/tls"
	"crypto/x509"
	"net/netip"

	skegv1 "github.com/skeg-project/skeg/api/skeg/v1"
)

// Presented returns the certificate of the daemon at an address, and sends it nothing. The handshake proves that the daemon
// has the certificate's key. All else in it is only its word.
func Presented(ctx context.Context, address netip.Addr) (*x509.Certificate, error) {
	ctx, cancel := context.WithTimeout(ctx, dialTimeout)
	defer cancel()
	dialer := tls.Dialer{Config: &tls.Config{MinVersion: tls.VersionTLS13, NextProtos: []string{"h2"}, InsecureSkipVerify: true}}
	conn, err := dialer.DialContext(ctx, "tcp", netip.AddrPortFrom(address, skegv1.Port).String())
	if err != nil {
		return nil, err
	}
	defer conn.Close()
	return conn.(*tls.Conn).ConnectionState().PeerCertificates[0], nil
}
