package client

import (
	"context"
	"errors"
	"net"
	"slices"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/credentials"
	"google.golang.org/grpc/metadata"
	"google.golang.org/grpc/status"

	skegv1 "github.com/skeg-project/skeg/api/skeg/v1"
)

// workerGroup is the organisation of a worker's certificate.
const workerGroup = "skeg:worker"

// roleCheck sends a worker only the calls that are about that worker. One CA signs for all nodes, so a worker at a former
// control-plane address could otherwise collect configurations and keys. gRPC asks per-call credentials after it has chosen the
// connection, and before it sends anything.
type roleCheck struct{}

func (roleCheck) RequireTransportSecurity() bool { return true }

func (roleCheck) GetRequestMetadata(ctx context.Context, _ ...string) (map[string]string, error) {
	request, _ := credentials.RequestInfoFromContext(ctx)
	server := request.AuthInfo.(credentials.TLSInfo).State.PeerCertificates[0]
	if !slices.Contains(server.Subject.Organization, workerGroup) {
		return nil, nil
	}
	outgoing, _ := metadata.FromOutgoingContext(ctx)
	forAnother := slices.ContainsFunc(outgoing.Get(skegv1.NodeMetadata), func(node string) bool {
		return !slices.Contains([]string{"", skegv1.AnyNode, server.Subject.CommonName}, node) && !slices.ContainsFunc(server.IPAddresses, net.ParseIP(node).Equal)
	})
	if forAnother || skegv1.NeedsControlPlane(request.Method) {
		return nil, workerError{server.Subject.CommonName}
	}
	return nil, nil
}

// workerError is roleCheck's refusal. gRPC does not let credentials fail with FAILED_PRECONDITION, the code with which a worker
// itself refuses these calls, so asWorkerAnswers restores that code.
type workerError struct{ node string }

func (e workerError) Error() string {
	return e.node + " is a worker, and answers only for itself; ask a control-plane node"
}

func (e workerError) GRPCStatus() *status.Status {
	return status.New(codes.PermissionDenied, e.Error())
}

func asWorkerAnswers(err error) error {
	if refusal, refused := errors.AsType[workerError](err); refused {
		return status.Error(codes.FailedPrecondition, refusal.Error())
	}
	return err
}
