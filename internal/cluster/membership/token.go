package membership

import (
	"cmp"
	"context"
	"crypto/subtle"
	"errors"
	"fmt"
	"net/netip"
	"time"

	skegv1 "github.com/skeg-project/skeg/api/skeg/v1"
	"github.com/skeg-project/skeg/internal/cluster/features"
	"github.com/skeg-project/skeg/internal/model/records"
	"github.com/skeg-project/skeg/internal/pki/pki"
	"github.com/skeg-project/skeg/internal/pki/token"
	"github.com/skeg-project/skeg/pkg/config"
)

const (
	defaultTokenTTL = time.Hour
	maxTokenTTL     = 30 * 24 * time.Hour

	anotherToken = "make another with `skegctl token create`"
)

// ErrToken means that a join token is unknown, spent, expired or revoked.
var ErrToken = errors.New("the token is not valid")

var errUnknownToken = fmt.Errorf("%w: the cluster does not know it, or it has expired; %s", ErrToken, anotherToken)

// TokenRequest describes a new join token.
type TokenRequest struct {
	Role config.Role
	// Pool and Uses are as in records.Token.
	Pool string
	Uses int64
	// TTL is zero for the default.
	TTL time.Duration
	// Issuer is the ID of the caller's credential.
	Issuer string
}

// CreateToken stores a join token. If only the write to etcd fails, the token is returned with the error, because the write
// may have been applied.
func (m *Manager) CreateToken(ctx context.Context, request TokenRequest) (issued token.Token, expires time.Time, err error) {
	stored, err := newToken(request, time.Now())
	if err != nil {
		return issued, expires, err
	}
	state, err := m.Store.Current(ctx)
	if err != nil {
		return issued, expires, err
	}
	if err := checkPool(state.Head, stored.Pool); err != nil {
		return issued, expires, err
	}
	if err := features.CheckNode(state, features.FleetTokens); err != nil && stored.UsedBy == records.UsedByNobody {
		return issued, expires, block("%v", err)
	}
	ca, err := m.Keys().Lasting().API.Certificate()
	if err != nil {
		return issued, expires, err
	}
	endpoints := []netip.AddrPort{netip.AddrPortFrom(m.Self.Address, skegv1.Port)}
	for _, member := range state.ControlPlane() {
		if member.Voter && member.Name != m.Self.Name {
			endpoints = append(endpoints, netip.AddrPortFrom(member.Address, skegv1.Port))
		}
	}
	issued = token.New(pki.Fingerprint(ca), endpoints)
	stored.Hash = token.Hash(issued.Secret)
	return issued, stored.Expires, m.Store.PutToken(ctx, issued.ID, stored)
}

func newToken(request TokenRequest, now time.Time) (records.Token, error) {
	ttl := cmp.Or(request.TTL, defaultTokenTTL)
	stored := records.Token{Role: request.Role, Pool: request.Pool, Uses: request.Uses, Expires: now.Add(ttl), Issuer: request.Issuer}
	if stored.Pool != "" || stored.ForMany() {
		stored.UsedBy = records.UsedByNobody
	}
	switch {
	case stored.Role != config.RoleControlPlane && stored.Role != config.RoleWorker:
		return stored, refuse("a node's role is %s or %s, not %q", config.RoleControlPlane, config.RoleWorker, stored.Role)
	case ttl < 0 || ttl > maxTokenTTL:
		return stored, refuse("a token's lifetime must be positive and at most %s", maxTokenTTL)
	case stored.Role != config.RoleWorker && stored.UsedBy != "":
		return stored, refuse("a token for a control-plane node works once, and has no pool")
	}
	return stored, nil
}

// RevokeToken makes a token admit no further node. The nodes that it has admitted stay.
func (m *Manager) RevokeToken(ctx context.Context, id string) (records.Token, error) {
	if !token.IsID(id) {
		return records.Token{}, refuse("this is not a token's ID; `skegctl token list` shows the IDs")
	}
	return m.Store.RevokeToken(ctx, id)
}

// authenticate is the first step of a join, so that a caller without a token's secret causes no other read of etcd, and
// learns nothing about the token.
func (m *Manager) authenticate(ctx context.Context, request JoinRequest) (records.Token, error) {
	if !idPattern.MatchString(request.TokenID) || !idPattern.MatchString(request.MemberID) {
		return records.Token{}, refuse("the request is malformed")
	}
	tokens, err := m.Store.ReadTokens(ctx, request.TokenID)
	if err != nil {
		return records.Token{}, err
	}
	stored, found := tokens[request.TokenID]
	if !found || subtle.ConstantTimeCompare(stored.Hash, token.Hash(request.TokenSecret)) != 1 {
		return records.Token{}, errUnknownToken
	}
	return stored.Token, nil
}

// checkToken fails unless a token admits the node. retry means that the node has used the token before, and so does not use it
// up again.
func checkToken(state *records.ClusterState, stored records.Token, request JoinRequest, now time.Time) (retry bool, err error) {
	retry = stored.UsedBy == request.MemberID
	for _, member := range state.Members {
		retry = retry || member.ID == request.MemberID && member.Token == request.TokenID
	}
	var reason string
	switch tokenState := stored.State(now); {
	case tokenState == records.TokenRevoked:
		reason = "it has been revoked"
	case tokenState == records.TokenExpired:
		reason = "it expired at " + stored.Expires.UTC().Format(time.RFC3339)
	case tokenState == records.TokenSpent && !retry && stored.ForMany():
		reason = fmt.Sprintf("it is spent: all its %d uses have been used", stored.Uses)
	case tokenState == records.TokenSpent && !retry:
		reason = "it is spent: it has been used, and works only once"
	case checkPool(state.Head, stored.Pool) != nil:
		reason = fmt.Sprintf("its pool, %s, is no longer in the configuration", stored.Pool)
	default:
		return retry, nil
	}
	return retry, fmt.Errorf("%w: %s; %s", ErrToken, reason, anotherToken)
}
