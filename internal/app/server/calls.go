package server

import (
	"context"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
	"google.golang.org/grpc/tap"
)

// call is one RPC, from its headers to its status.
type call struct {
	caller
	method string
	rule   rule
	// refusal is why the call is not served.
	refusal error
	// end cancels the call, even while the call waits for its client.
	end context.CancelCauseFunc
	// endTurn is set while a planner's call has its turn.
	endTurn func()

	// getsKeys is set once the call has asked for keys, or for something that they sign.
	getsKeys atomic.Bool
	// audited and subject are for the audit log.
	audited bool
	subject string
}

type callKey struct{}

func callOf(ctx context.Context) *call {
	if c, ok := ctx.Value(callKey{}).(*call); ok {
		return c
	}
	return &call{}
}

func callerOf(ctx context.Context) caller { return callOf(ctx).caller }

// allowsAnonymous reports whether the call needs no certificate.
func (c *call) allowsAnonymous() bool { return slices.Contains(c.rule.roles, roleAnonymous) }

// beginCall runs before a call's request is read, so that limits and timeouts also apply to a client that never sends one. It
// only records a refusal, and the interceptors return it. If the tap handler returned an error, gRPC would keep the call's
// timer until its deadline.
func (s *server) beginCall(stream context.Context, info *tap.Info, identify identifier) context.Context {
	c := &call{method: info.FullMethodName, rule: policy[info.FullMethodName]}
	ctx, end := context.WithCancelCause(context.WithValue(stream, callKey{}, c))
	c.end = end
	c.caller, c.refusal = identify(ctx, info.Header)
	if c.allowsAnonymous() {
		c.refusal = nil
	}
	if c.refusal == nil {
		c.refusal = c.allowed(c.rule, "call "+shortName(c.method))
	}
	if c.refusal == nil {
		c.refusal = s.calls.add(stream, c)
	}
	// Check for revocation only after the call is registered. Then either this check sees a concurrent revocation, or the
	// revocation finds the call and ends it.
	if c.refusal == nil && s.revoked(ctx, c.credential.ID) {
		c.refusal = revokedError(c.credential.ID)
	}

	endIn := func(wait time.Duration, cause error) {
		timer := time.AfterFunc(wait, func() { end(cause) })
		context.AfterFunc(ctx, func() { timer.Stop() })
	}
	switch {
	case c.refusal != nil:
		endIn(refusalTimeout, c.refusal)
	case c.role == roleAnonymous:
		endIn(anonymousTimeout, context.DeadlineExceeded)
	case c.credential.ID != "": // a node's calls outlive its certificate, which it renews meanwhile
		endIn(time.Until(c.credential.Expires), expiredError(c.credential.Expires))
	}
	return ctx
}

// calls tracks the open calls of each client.
type calls struct {
	mu   sync.Mutex
	open map[string]map[*call]bool
}

// add registers a call until its stream ends, or refuses it if the client has too many open.
func (t *calls) add(stream context.Context, c *call) error {
	t.mu.Lock()
	defer t.mu.Unlock()
	client := c.limitKey()
	if len(t.open[client]) >= maxCalls {
		return status.Errorf(codes.ResourceExhausted, "this client has %d calls open on the node, which is the limit; close some", maxCalls)
	}
	if t.open[client] == nil {
		t.open[client] = map[*call]bool{}
	}
	t.open[client][c] = true
	context.AfterFunc(stream, func() {
		t.mu.Lock()
		defer t.mu.Unlock()
		if delete(t.open[client], c); len(t.open[client]) == 0 {
			delete(t.open, client)
		}
	})
	return nil
}

// revoke ends a credential's calls.
func (t *calls) revoke(id string) {
	t.mu.Lock()
	defer t.mu.Unlock()
	for c := range t.open[id] {
		c.end(revokedError(id))
	}
}
