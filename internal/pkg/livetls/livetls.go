// Package livetls lets a gRPC client follow changes of the CAs that it trusts, which a tls.Config cannot. It touches nothing.
package livetls

import (
	"context"
	"crypto/tls"
	"net"

	"google.golang.org/grpc"
	"google.golang.org/grpc/credentials"
)

// DialOption makes a client call config before each handshake.
func DialOption(config func() (*tls.Config, error)) grpc.DialOption {
	return grpc.WithTransportCredentials(live{credentials.NewTLS(nil), config})
}

type live struct {
	credentials.TransportCredentials
	config func() (*tls.Config, error)
}

func (l live) ClientHandshake(ctx context.Context, authority string, raw net.Conn) (net.Conn, credentials.AuthInfo, error) {
	config, err := l.config()
	if err != nil {
		return nil, nil, err
	}
	return credentials.NewTLS(config).ClientHandshake(ctx, authority, raw)
}

func (l live) Clone() credentials.TransportCredentials { return l }
