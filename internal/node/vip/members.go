package vip

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"sync/atomic"
	"time"

	"go.etcd.io/etcd/client/pkg/v3/transport"
	clientv3 "go.etcd.io/etcd/client/v3"
	"go.uber.org/zap"
	"google.golang.org/grpc"
	"google.golang.org/grpc/backoff"

	"github.com/skeg-project/skeg/internal/pkg/livetls"
)

const (
	// hedgeInterval is how long a call goes unanswered before it is also sent to the next member.
	hedgeInterval = 150 * time.Millisecond
	callTimeout   = 2 * time.Second
)

// members has a client for each member of etcd. A shared client would wait for a dead member longer than the address lives.
type members struct {
	settings atomic.Pointer[Etcd]

	// Only Run's goroutine uses these.
	clients   map[string]*clientv3.Client
	preferred string // the endpoint that answered last
}

// ask returns the first successful result of call. It repeats call on one member after another, without ending the earlier calls.
func ask[T any](ctx context.Context, m *members, call func(context.Context, *clientv3.Client) (T, error)) (none T, err error) {
	type answer struct {
		endpoint string
		value    T
		err      error
	}
	settings := m.settings.Load()
	if err := m.connect(settings); err != nil {
		return none, err
	}
	ctx, cancel := context.WithTimeout(ctx, callTimeout)
	defer cancel()
	answers, turn := make(chan answer), max(0, slices.Index(settings.Endpoints, m.preferred))
	for next := time.After(0); ; {
		select {
		case <-next:
			endpoint := settings.Endpoints[turn%len(settings.Endpoints)]
			client := m.clients[endpoint]
			turn, next = turn+1, time.After(hedgeInterval)
			go func() {
				value, err := call(ctx, client)
				select {
				case answers <- answer{endpoint, value, err}:
				case <-ctx.Done():
				}
			}()
		case a := <-answers:
			if err = a.err; err == nil {
				m.preferred = a.endpoint
				return a.value, nil
			}
		case <-ctx.Done():
			return none, errors.Join(err, ctx.Err())
		}
	}
}

// connect makes the clients match the settings. It does not wait for a connection.
func (m *members) connect(settings *Etcd) error {
	if len(settings.Endpoints) == 0 {
		return errors.New("no member of etcd is known")
	}
	if m.clients == nil {
		m.clients = map[string]*clientv3.Client{}
	}
	for endpoint, client := range m.clients {
		if !slices.Contains(settings.Endpoints, endpoint) {
			client.Close()
			delete(m.clients, endpoint)
		}
	}
	for _, endpoint := range settings.Endpoints {
		if m.clients[endpoint] == nil {
			client, err := dial(endpoint, settings)
			if err != nil {
				return fmt.Errorf("connect to %s: %w", endpoint, err)
			}
			m.clients[endpoint] = client
		}
	}
	return nil
}

func dial(endpoint string, settings *Etcd) (*clientv3.Client, error) {
	config := clientv3.Config{
		Endpoints: []string{endpoint}, Logger: zap.NewNop(), DialKeepAliveTime: 10 * time.Second, DialKeepAliveTimeout: callTimeout,
		DialOptions: []grpc.DialOption{grpc.WithNoProxy(), grpc.WithConnectParams(grpc.ConnectParams{
			Backoff: backoff.Config{BaseDelay: hedgeInterval, Multiplier: 1.2, MaxDelay: renewInterval}, MinConnectTimeout: callTimeout,
		})},
	}
	if settings.CAFile != "" {
		// The files are read at each handshake, so renewals and rotations take effect.
		files := transport.TLSInfo{TrustedCAFile: settings.CAFile, CertFile: settings.CertFile, KeyFile: settings.KeyFile}
		config.DialOptions = append(config.DialOptions, livetls.DialOption(files.ClientConfig))
	}
	return clientv3.New(config)
}

func (m *members) close() {
	for _, client := range m.clients {
		client.Close()
	}
}
