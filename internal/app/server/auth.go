package server

import (
	"context"
	"crypto/tls"
	"crypto/x509"
	"errors"
	"fmt"
	"net"
	"slices"
	"time"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/credentials"
	"google.golang.org/grpc/metadata"
	"google.golang.org/grpc/peer"
	"google.golang.org/grpc/status"

	"github.com/skeg-project/skeg/internal/app/setup"
	"github.com/skeg-project/skeg/internal/pki"
)

// callerMetadata carries the original caller's name from one node to another. Only a node is believed.
const callerMetadata = "skeg-caller-bin"

// authenticator verifies a client's certificate once, at the handshake, and leaves the refusal to the call,
// where it can be explained.
type authenticator struct {
	credentials.TransportCredentials
	roots *x509.CertPool
}

type authentication struct {
	credentials.AuthInfo
	certificate *x509.Certificate
	err         error
}

func newAuthenticator(config *tls.Config, roots *x509.CertPool) authenticator {
	return authenticator{credentials.NewTLS(config), roots}
}

func (a authenticator) ServerHandshake(raw net.Conn) (net.Conn, credentials.AuthInfo, error) {
	conn, info, err := a.TransportCredentials.ServerHandshake(raw)
	if err != nil {
		return nil, nil, err
	}
	chain := info.(credentials.TLSInfo).State.PeerCertificates
	if len(chain) == 0 {
		return conn, authentication{AuthInfo: info, err: errors.New("a client certificate is required; use the cluster's skegconfig")}, nil
	}
	_, err = chain[0].Verify(x509.VerifyOptions{Roots: a.roots, KeyUsages: []x509.ExtKeyUsage{x509.ExtKeyUsageClientAuth}})
	if _, foreign := errors.AsType[x509.UnknownAuthorityError](err); foreign {
		err = errors.New("the client certificate was not issued by this cluster; use this cluster's skegconfig")
	} else if err != nil {
		err = fmt.Errorf("the client certificate is not valid: %w", err)
	}
	return conn, authentication{info, chain[0], err}, nil
}

type caller struct {
	name string
	role role
	// memberID is set if the call came from another daemon.
	memberID string
}

type callerKey struct{}

func callerOf(ctx context.Context) caller {
	c, _ := ctx.Value(callerKey{}).(caller)
	return c
}

func authenticationOf(ctx context.Context) authentication {
	from, _ := peer.FromContext(ctx)
	return from.AuthInfo.(authentication)
}

// authorise holds a call against the policy.
func (s *server) authorise(ctx context.Context, method string) (context.Context, error) {
	least := policy[method].least
	if least == roleStranger {
		return ctx, nil
	}
	auth := authenticationOf(ctx)
	if auth.err != nil {
		return nil, status.Error(codes.Unauthenticated, auth.err.Error())
	}
	subject := auth.certificate.Subject
	if time.Now().After(auth.certificate.NotAfter) {
		return nil, status.Errorf(codes.Unauthenticated, "the client certificate expired at %s", auth.certificate.NotAfter.Format(time.RFC3339))
	}

	c := caller{name: subject.CommonName, role: roleOf(subject.Organization), memberID: subject.SerialNumber}
	if _, removed := s.known(ctx).Removed[c.memberID]; removed {
		return nil, status.Errorf(codes.PermissionDenied, "node %s has been removed from the cluster", c.name)
	}
	if !c.role.may(least) {
		return nil, status.Errorf(codes.PermissionDenied, "%q may not call %s", c.name, method)
	}
	if original := metadata.ValueFromIncomingContext(ctx, callerMetadata); c.role == roleNode && len(original) == 1 {
		c.name = original[0]
	}
	return context.WithValue(ctx, callerKey{}, c), nil
}

func roleOf(organizations []string) role {
	switch {
	case slices.Contains(organizations, pki.WorkerGroup):
		return roleWorker
	case slices.Contains(organizations, pki.NodeGroup):
		return roleNode
	case slices.Contains(organizations, setup.AdminRole):
		return roleAdmin
	default:
		return roleStranger
	}
}
