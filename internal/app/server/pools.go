package server

import (
	"cmp"
	"context"
	"fmt"

	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/metadata"
	"google.golang.org/grpc/peer"
	"google.golang.org/grpc/status"

	skegv1 "github.com/skeg-project/skeg/api/skeg/v1"
	"github.com/skeg-project/skeg/internal/cluster/membership"
	"github.com/skeg-project/skeg/internal/cluster/preflight"
	"github.com/skeg-project/skeg/internal/model/configdoc"
	"github.com/skeg-project/skeg/internal/model/records"
	"github.com/skeg-project/skeg/pkg/config"
)

// poolMetadata is the header with which a control-plane node tells a worker the pool that a forwarded ChangeNode leads to.
const poolMetadata = "skeg-pool-bin"

func (s *server) SetPool(ctx context.Context, request *skegv1.SetPoolRequest) (*skegv1.SetPoolResponse, error) {
	callOf(ctx).addSubject("pool %s for %s", cmp.Or(request.GetPool(), "-"), preflight.Nodes(request.GetNodes()))
	if len(request.GetNodes()) == 0 {
		return nil, invalid("the request names no node")
	}
	moved, err := s.Members.SetPool(ctx, request.GetNodes(), request.GetPool())
	if err != nil && len(moved) > 0 {
		return nil, status.Errorf(codes.Aborted, "only %d workers have changed pools; run the command again: %v", len(moved), err)
	}
	return &skegv1.SetPoolResponse{Moved: moved}, err
}

// changeWorker forwards a change of a worker's Node document. If the change names another pool, this node records that pool once
// the worker has accepted the rest. The pool is read from the admin's request, never from the worker's answer.
func (s *server) changeWorker(ctx context.Context, worker records.Member, request *skegv1.ChangeNodeRequest) (*skegv1.ChangeNodeResponse, error) {
	outgoing := forwardingContext(ctx, worker)
	pool, named := poolAfter(worker, request)
	if named {
		outgoing = metadata.AppendToOutgoingContext(outgoing, poolMetadata, pool)
	}
	moves := named && pool != worker.Pool
	if moves {
		c := callOf(ctx)
		c.audited = true
		c.addSubject("pool %s for %s", cmp.Or(pool, "-"), worker.Name)
		state, err := s.Store.Current(ctx)
		if err == nil {
			_, err = membership.ToMove(state, []string{worker.Name}, pool)
		}
		if err != nil {
			return nil, err
		}
	}
	conn, err := s.Clients.Peer(worker)
	if err != nil {
		return nil, err
	}
	var reached peer.Peer
	response, err := skegv1.NewClusterServiceClient(conn).ChangeNode(outgoing, request, grpc.Peer(&reached))
	switch {
	case err != nil && reached.Addr == nil:
		return nil, unreachable(worker, err)
	case err != nil || !moves || response.GetFailure() != nil:
		return response, err
	}
	if !response.GetChanged() { // an interrupted change leaves the pool in the document, but not in the record
		response.Changed, response.Diff = true, fmt.Sprintf("~ the recorded pool: %s to %s\n", cmp.Or(worker.Pool, "-"), cmp.Or(pool, "-"))
	}
	if request.GetDryRun() {
		return response, nil
	}
	if _, err := s.Members.SetPool(context.WithoutCancel(ctx), []string{worker.Name}, pool); err != nil {
		return nil, status.Errorf(codes.Aborted, "the Node document has changed, but not the pool; run `skegctl node set-pool`: %v", err)
	}
	return response, nil
}

// poolAfter returns the pool that a request gives a worker, and false if the request alone does not say. A patch is tried on a
// document made from the member record, because the worker's own document is not to be trusted.
func poolAfter(worker records.Member, request *skegv1.ChangeNodeRequest) (pool string, named bool) {
	document := sourceOf(request.GetApply())
	if patch := request.GetPatch(); patch != nil {
		recorded := fmt.Appendf(nil, "{apiVersion: %s, kind: Node, role: %s, pool: %q}", config.APIVersion, worker.Role, worker.Pool)
		var err error
		if document, err = configdoc.Patch(configdoc.Source{Text: recorded}.WithoutValues(), sourceOf(patch)); err != nil {
			return "", false
		}
	}
	node, err := configdoc.ParseNode(document.WithoutValues())
	if err != nil {
		return "", false
	}
	return node.Pool, node.Pool != "" || request.GetPatch() != nil
}

// agreedPool returns the value of poolMetadata, if a control-plane node has sent it.
func agreedPool(ctx context.Context) *string {
	if values := metadata.ValueFromIncomingContext(ctx, poolMetadata); len(values) > 0 && callerOf(ctx).via != "" {
		return &values[0]
	}
	return nil
}
