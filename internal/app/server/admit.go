package server

import (
	"context"
	"fmt"
	"slices"
	"strings"

	cosiv1 "github.com/cosi-project/runtime/api/v1alpha1"

	"github.com/skeg-project/skeg/internal/model/records"
)

// admit returns an error if a call is refused. Otherwise it returns the node to forward the call to, or nil if the call is for
// this node. A node that receives a forwarded call enforces the policy again.
func (s *server) admit(ctx context.Context) (peer *records.Member, err error) {
	c := callOf(ctx)
	if c.refusal == nil && c.allowsAnonymous() {
		c.refusal = s.checkFailures(ctx, c)
	}
	if c.refusal != nil {
		return nil, c.refusal
	}
	if c.credential.ID != "" && !c.allowsAnonymous() && !c.rule.translated {
		if s.ControlPlane != nil {
			s.seen.add(c.credential)
		}
		peer, err = s.route(ctx)
	}
	switch {
	case err != nil:
		return nil, err
	case s.ControlPlane == nil && (peer != nil || !c.rule.onWorker):
		return nil, notForWorker(s.self.Name)
	case peer != nil && peer.Worker() && !c.rule.onWorker:
		// The worker would refuse too, but only after receiving the request, which may be a patch or a snapshot with all the
		// keys.
		return nil, notForWorker(peer.Name)
	case peer != nil:
		return peer, nil
	}
	if strings.HasPrefix(c.method, "/"+cosiv1.State_ServiceDesc.ServiceName+"/") {
		<-s.warm
	}
	c.applyAuditRule(c.rule)
	if c.rule.keys {
		return nil, s.admitToKeys(c)
	}
	if c.role == rolePlanner && !slices.Contains(c.rule.roles, roleReader) {
		return nil, s.awaitTurn(ctx)
	}
	return nil, nil
}

func notForWorker(name string) error {
	return failedPrecondition(fmt.Errorf("%s is a worker, and answers only for itself; ask a control-plane node", name))
}

// admitType checks a request for resources against the policy's rule for their type.
func (s *server) admitType(c *call, request any) error {
	kind, ok := request.(kindRequest)
	if !ok {
		return nil
	}
	rule, listed := policy[kind.GetType()]
	if !listed {
		return noSuchType(kind)
	}
	c.applyAuditRule(rule)
	if c.refusal = c.allowed(rule, "read "+kind.GetType()); c.refusal == nil && rule.keys {
		return s.admitToKeys(c)
	}
	return c.refusal
}
