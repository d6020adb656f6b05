package server

import (
	"context"
	"crypto/x509"
	"encoding/json"
	"errors"
	"fmt"
	"net/netip"
	"slices"
	"time"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/metadata"
	"google.golang.org/grpc/peer"
	"google.golang.org/grpc/status"

	"github.com/skeg-project/skeg/internal/cluster/relay"
	"github.com/skeg-project/skeg/internal/pki/credential"
	"github.com/skeg-project/skeg/internal/pki/pki"
)

// callerMetadata is the header that carries the original caller of a forwarded call. It is trusted only from a control-plane
// node.
const callerMetadata = "skeg-caller-bin"

// caller is the user or node on whose behalf a call is served.
type caller struct {
	name string
	role role
	// credential is set for a user. memberID is set for a node that calls on its own behalf.
	credential credential.Credential
	memberID   string
	// from is the caller's address, and via the node that forwarded its call.
	from netip.Addr
	via  string
	// lasting is set while the CAs are being replaced, if the new one has signed the caller's certificate.
	lasting bool
}

// forwarded is the value of callerMetadata.
type forwarded struct {
	Credential credential.Credential `json:"credential"`
	From       netip.Addr            `json:"from"`
	// Planner is set for a planner, whose Credential then has the role reader. So a daemon that does not know planners serves
	// their reads, and nothing more.
	Planner bool `json:"planner,omitempty"`
	Lasting bool `json:"lasting,omitempty"`
}

// limitKey identifies the caller for rate and concurrency limits.
func (c caller) limitKey() string {
	switch {
	case c.credential.ID != "":
		return c.credential.ID
	case c.memberID != "":
		return "member " + c.memberID
	default:
		return "from " + network(c.from)
	}
}

func (c caller) allowed(r rule, what string) error {
	switch {
	case slices.Contains(r.roles, c.role):
		return nil
	case len(r.roles) == 0:
		return status.Errorf(codes.PermissionDenied, "nobody may %s", what)
	default:
		return status.Errorf(codes.PermissionDenied, "%q has the role %s, and may not %s; that takes %s", c.name, c.role, what, r.roles[len(r.roles)-1])
	}
}

func expiredError(at time.Time) error {
	return status.Errorf(codes.Unauthenticated, "the client certificate expired at %s", at.Format(time.RFC3339))
}

// identifier finds out who is calling. If it returns an error, the caller is anonymous.
type identifier func(context.Context, metadata.MD) (caller, error)

// identify finds the caller from the client certificate of the call's connection.
func (s *server) identify(ctx context.Context, header metadata.MD) (caller, error) {
	connection, _ := peer.FromContext(ctx)
	address, _ := netip.ParseAddrPort(connection.Addr.String())
	anonymous, auth := caller{role: roleAnonymous, from: address.Addr().Unmap()}, authenticationOf(ctx)
	keys := s.Keyring.Keys()
	// A node keeps its connection for months. If the certificate was outside its validity period at the handshake, a clock may
	// have been wrong, so verify it again.
	if fault, ok := errors.AsType[x509.CertificateInvalidError](auth.err); ok && fault.Reason == x509.Expired {
		auth.err = verifyClient(auth.chain, keys.Pool(pki.SkegCA), time.Now())
	}
	if auth.err != nil {
		return anonymous, status.Error(codes.Unauthenticated, auth.err.Error())
	}
	subject := auth.certificate.Subject
	anonymous.name = subject.CommonName
	if time.Now().After(auth.certificate.NotAfter) {
		return anonymous, expiredError(auth.certificate.NotAfter)
	}

	c := anonymous
	c.lasting = outlastsRotation(keys, auth.certificate)
	switch held, personal := credential.Of(auth.certificate); {
	case slices.Contains(subject.Organization, pki.WorkerGroup):
		c.role, c.memberID = roleWorker, subject.SerialNumber
	case slices.Contains(subject.Organization, pki.NodeGroup):
		c.role, c.memberID = roleControlPlane, subject.SerialNumber
	case personal:
		c.role, c.credential = role(held.Role), held
	}
	if _, removed := s.cachedState(ctx).Removed[c.memberID]; removed {
		return anonymous, fmt.Errorf("%s: %w", c.name, relay.ErrRemoved)
	}
	if c.role != roleControlPlane || len(header.Get(callerMetadata)) == 0 {
		return c, nil
	}
	original, err := forwardedCaller(header, anonymous, c.name)
	original.lasting = original.lasting && c.lasting // the old CA's key can make a node's certificate too
	return original, err
}

// withCallerMetadata adds the current caller to the metadata of an outgoing call.
func withCallerMetadata(ctx context.Context) context.Context {
	c := callerOf(ctx)
	claim := forwarded{Credential: c.credential, From: c.from, Planner: c.credential.Role == credential.Planner, Lasting: c.lasting}
	if claim.Planner {
		claim.Credential.Role = credential.Reader
	}
	original, _ := json.Marshal(claim) // if this fails, the receiver refuses the empty value
	return metadata.AppendToOutgoingContext(ctx, callerMetadata, string(original))
}

// forwardedCaller returns the caller that withCallerMetadata named. On an error, it returns the sender as an anonymous caller.
func forwardedCaller(header metadata.MD, anonymous caller, via string) (caller, error) {
	var original forwarded
	claims, held := header.Get(callerMetadata), &original.Credential
	if len(claims) == 0 || json.Unmarshal([]byte(claims[0]), &original) != nil || !slices.Contains(credential.Roles, held.Role) || !credential.IsID(held.ID) {
		return anonymous, status.Errorf(codes.Unauthenticated, "%s has forwarded a call without saying whose it is", anonymous.name)
	}
	if time.Now().After(held.Expires) {
		return anonymous, expiredError(held.Expires)
	}
	if original.Planner {
		held.Role = credential.Planner
	}
	return caller{name: held.Name, role: role(held.Role), credential: *held, from: original.From, via: via, lasting: original.Lasting}, nil
}

// hidePermissionDenied turns PermissionDenied into FailedPrecondition if the caller is a node. A node takes PermissionDenied to
// mean that it has been removed, and leaves the cluster permanently.
func (c caller) hidePermissionDenied(err error) error {
	if refusal := status.Convert(err); c.memberID != "" && refusal.Code() == codes.PermissionDenied {
		return status.Error(codes.FailedPrecondition, refusal.Message())
	}
	return err
}
