package client

import (
	"context"
	"fmt"
	"net"
	"net/netip"
	"net/url"
	"regexp"
	"strconv"
	"strings"
	"time"

	"google.golang.org/grpc"
	"google.golang.org/grpc/backoff"
	"google.golang.org/grpc/connectivity"
	"google.golang.org/grpc/credentials"
	"google.golang.org/grpc/keepalive"

	skegv1 "github.com/skeg-project/skeg/api/skeg/v1"
)

const (
	connectTimeout = 5 * time.Second
	// A server that stops answering is dropped after pingInterval plus pingTimeout. gRPC allows no shorter interval.
	pingInterval, pingTimeout = 10 * time.Second, 4 * time.Second
	// The limit is large because a Manifest holds a whole add-on, both as JSON and as YAML.
	maxMessageSize = 512 << 20
)

// reconnect waits about a fiftieth of the outage so far, so a daemon that is starting is found at once.
var reconnect = backoff.Config{BaseDelay: 10 * time.Millisecond, Multiplier: 1.02, Jitter: 0.2, MaxDelay: time.Second}

// endpoint is the connection to one daemon.
type endpoint struct {
	address string
	conn    *grpc.ClientConn
}

func newEndpoint(text string, id identity, extra ...grpc.DialOption) (*endpoint, error) {
	host, port, err := splitEndpoint(text)
	if err != nil {
		return nil, err
	}
	options := []grpc.DialOption{
		grpc.WithTransportCredentials(credentials.NewTLS(id.tlsConfig())),
		grpc.WithPerRPCCredentials(roleCheck{}),
		grpc.WithConnectParams(grpc.ConnectParams{Backoff: reconnect, MinConnectTimeout: connectTimeout}),
		grpc.WithKeepaliveParams(keepalive.ClientParameters{Time: pingInterval, Timeout: pingTimeout}),
		grpc.WithDefaultCallOptions(grpc.MaxCallRecvMsgSize(maxMessageSize)),
	}
	if ip, _ := netip.ParseAddr(host); ip.IsLoopback() || strings.EqualFold(host, "localhost") {
		options = append(options, grpc.WithNoProxy())
	}
	address := net.JoinHostPort(host, port)
	target := url.URL{Scheme: "passthrough", Path: "/" + address}
	conn, err := grpc.NewClient(target.String(), append(options, extra...)...)
	if err != nil {
		return nil, fmt.Errorf("endpoint %q: %w", text, err)
	}
	return &endpoint{address, conn}, nil
}

var hostName = regexp.MustCompile(`^\w[\w.-]*$`)

func splitEndpoint(text string) (host, port string, err error) {
	host, port, err = net.SplitHostPort(text)
	if err != nil {
		host, port = strings.TrimSuffix(strings.TrimPrefix(text, "["), "]"), strconv.Itoa(skegv1.Port)
	}
	ip, _ := netip.ParseAddr(host)
	number, err := strconv.ParseUint(port, 10, 16)
	if err != nil || number == 0 || !ip.IsValid() && !hostName.MatchString(host) {
		return "", "", fmt.Errorf("endpoint %q is not a host or host:port, such as 192.0.2.11 or cp1.example.com:%d", text, skegv1.Port)
	}
	return host, port, nil
}

func (e *endpoint) ready() bool { return e.conn.GetState() == connectivity.Ready }

// connect reports whether the endpoint became ready. Unless patient is set, it gives up at the first failure.
func (e *endpoint) connect(ctx context.Context, patient bool) bool {
	for {
		state := e.conn.GetState()
		switch {
		case state == connectivity.Ready:
			return true
		case state == connectivity.Shutdown, state == connectivity.TransientFailure && !patient:
			return false
		case state == connectivity.Idle:
			e.conn.Connect()
		}
		if !e.conn.WaitForStateChange(ctx, state) {
			return false
		}
	}
}
