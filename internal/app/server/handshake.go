package server

import (
	"context"
	"crypto/tls"
	"crypto/x509"
	"errors"
	"fmt"
	"net"
	"sync"
	"time"

	"google.golang.org/grpc/credentials"
	"google.golang.org/grpc/peer"
)

// authenticator verifies a client's certificate at the TLS handshake, and again when the CAs change. It lets the handshake succeed
// even for a bad certificate, so that each call can be refused with an explanation.
type authenticator struct {
	credentials.TransportCredentials

	mu    sync.RWMutex
	roots *x509.CertPool
	// open has the connections that have presented a certificate, as *certifiedConn, each with its raw net.Conn.
	open sync.Map
}

type authentication struct {
	credentials.AuthInfo
	certificate *x509.Certificate
	// chain is all that the client has presented, beginning with certificate.
	chain []*x509.Certificate
	err   error
}

type certifiedConn struct {
	net.Conn
	owner *authenticator
	chain []*x509.Certificate
	// verified is when the chain was found valid. It is zero if it was not.
	verified time.Time
}

func (c *certifiedConn) Close() error {
	c.owner.open.Delete(c)
	return c.Conn.Close()
}

// newAuthenticator returns an authenticator whose trust must be set before it is used.
func newAuthenticator(config *tls.Config) *authenticator {
	return &authenticator{TransportCredentials: credentials.NewTLS(config)}
}

func (a *authenticator) ServerHandshake(raw net.Conn) (net.Conn, credentials.AuthInfo, error) {
	conn, info, err := a.TransportCredentials.ServerHandshake(raw)
	if err != nil {
		return nil, nil, err
	}
	chain := info.(credentials.TLSInfo).State.PeerCertificates
	if len(chain) == 0 {
		return conn, authentication{AuthInfo: info, err: errors.New("a client certificate is required; use the cluster's skegconfig")}, nil
	}
	a.mu.RLock()
	defer a.mu.RUnlock()
	certified, now := &certifiedConn{Conn: conn, owner: a, chain: chain}, time.Now()
	if err = verifyClient(chain, a.roots, now); err == nil {
		certified.verified = now
	}
	a.open.Store(certified, raw)
	return certified, authentication{info, chain[0], chain, err}, nil
}

// trust replaces the CAs, and closes the connections that the new ones do not vouch for.
func (a *authenticator) trust(roots *x509.CertPool) {
	a.mu.Lock()
	defer a.mu.Unlock()
	a.roots = roots
	for conn, raw := range a.open.Range {
		if conn := conn.(*certifiedConn); conn.verified.IsZero() || verifyClient(conn.chain, roots, conn.verified) != nil {
			raw.(net.Conn).Close() // closing the TLS connection would wait for a client that does not read
		}
	}
}

// verifyClient accepts a cross-certificate in the chain. That keeps a credential from a rotation's new CA valid after an abort.
func verifyClient(chain []*x509.Certificate, roots *x509.CertPool, now time.Time) error {
	intermediates := x509.NewCertPool()
	for _, certificate := range chain[1:] {
		intermediates.AddCert(certificate)
	}
	_, err := chain[0].Verify(x509.VerifyOptions{
		Roots: roots, Intermediates: intermediates, CurrentTime: now, KeyUsages: []x509.ExtKeyUsage{x509.ExtKeyUsageClientAuth},
	})
	if _, foreign := errors.AsType[x509.UnknownAuthorityError](err); foreign {
		return errors.New("the client certificate was not issued by this cluster, or its CA has been rotated out; use this cluster's skegconfig")
	} else if err != nil {
		return fmt.Errorf("the client certificate is not valid: %w", err)
	}
	return nil
}

func authenticationOf(ctx context.Context) authentication {
	from, _ := peer.FromContext(ctx)
	return from.AuthInfo.(authentication)
}
