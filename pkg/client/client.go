// Package client gives Go programs typed access to a skeg cluster, over mutual TLS.
//
// A call goes to the endpoint that answered last. If that one is down, hangs or answers UNAVAILABLE, each other
// endpoint is tried once. Errors from calls carry gRPC status codes: api/skeg/v1/cluster.proto says what they mean.
package client

import (
	"context"
	"errors"
	"net"

	cosiv1 "github.com/cosi-project/runtime/api/v1alpha1"
	"google.golang.org/grpc"
	"google.golang.org/grpc/metadata"

	skegv1 "github.com/skeg-project/skeg/api/skeg/v1"
)

// Client is a connection to a cluster. It is safe for concurrent use.
type Client struct {
	pool *pool
}

// New returns a client for the context's endpoints. It connects when it is first used.
//
// A call fails at once if no endpoint can be reached. Pass grpc.WaitForReady(true) to wait for one.
func New(c Context) (*Client, error) { return newClient(c) }

// NewWithDialer is New for endpoints that only dial can reach, as through a tunnel. dial is given host:port.
func NewWithDialer(c Context, dial func(context.Context, string) (net.Conn, error)) (*Client, error) {
	return newClient(c, grpc.WithContextDialer(dial))
}

func newClient(c Context, options ...grpc.DialOption) (*Client, error) {
	if len(c.Endpoints) == 0 {
		return nil, errors.New("the skegconfig's context has no endpoints")
	}
	id, err := newIdentity(c)
	if err != nil {
		return nil, err
	}
	p := &pool{identity: id}
	for _, text := range c.Endpoints {
		e, err := newEndpoint(text, id, options...)
		if err != nil {
			return nil, errors.Join(err, p.close())
		}
		p.endpoints = append(p.endpoints, e)
	}
	return &Client{pool: p}, nil
}

// Close drops the connections, and ends every call and watch.
func (c *Client) Close() error { return c.pool.close() }

// Cluster returns skeg's own service. Some calls are never sent twice: ChangeNode, a Change without a request ID, and
// calls that upload a stream. They go to the first endpoint that can be reached.
func (c *Client) Cluster() skegv1.ClusterServiceClient { return skegv1.NewClusterServiceClient(c.pool) }

// State returns COSI's state service, which is read-only. Get, List and Watch are the typed way to use it.
func (c *Client) State() cosiv1.StateClient { return cosiv1.NewStateClient(c.pool) }

// WithNode makes calls with the returned context go to the node with this name or address, through any endpoint.
// Without a node, or with an empty one, the endpoint answers for itself.
func WithNode(ctx context.Context, node string) context.Context {
	md, _ := metadata.FromOutgoingContext(ctx)
	md = md.Copy()
	md.Delete(skegv1.NodeMetadata)
	if node != "" {
		md.Set(skegv1.NodeMetadata, node)
	}
	return metadata.NewOutgoingContext(ctx, md)
}
