package server

import (
	"cmp"
	"context"
	"slices"
	"time"

	"google.golang.org/protobuf/types/known/timestamppb"

	skegv1 "github.com/skeg-project/skeg/api/skeg/v1"
	"github.com/skeg-project/skeg/internal/cluster/membership"
	"github.com/skeg-project/skeg/internal/model/records"
	"github.com/skeg-project/skeg/internal/pki/token"
	"github.com/skeg-project/skeg/pkg/config"
)

func (s *server) CreateToken(ctx context.Context, request *skegv1.CreateTokenRequest) (*skegv1.CreateTokenResponse, error) {
	return s.createToken(ctx, membership.TokenRequest{Role: config.Role(request.GetRole()), TTL: request.GetTtl().AsDuration()})
}

func (s *server) CreateWorkerToken(ctx context.Context, request *skegv1.CreateWorkerTokenRequest) (*skegv1.CreateTokenResponse, error) {
	wanted := membership.TokenRequest{Role: config.RoleWorker, Pool: request.GetPool(), Uses: request.GetUses(), TTL: request.GetTtl().AsDuration()}
	switch {
	case wanted.Uses < 0 || wanted.Uses > 0 && request.GetUnlimited():
		return nil, invalid("a token has either a positive number of uses, or no limit")
	case request.GetUnlimited():
		wanted.Uses = records.UnlimitedUses
		callOf(ctx).addSubject("unlimited uses")
	case wanted.Uses > 1:
		callOf(ctx).addSubject("%d uses", wanted.Uses)
	}
	if wanted.Pool != "" {
		callOf(ctx).addSubject("pool %s", wanted.Pool)
	}
	return s.createToken(ctx, wanted)
}

func (s *server) createToken(ctx context.Context, request membership.TokenRequest) (*skegv1.CreateTokenResponse, error) {
	request.Issuer = callerOf(ctx).credential.ID
	issued, expires, err := s.Members.CreateToken(ctx, request)
	if issued.ID != "" {
		callOf(ctx).addSubject("token %s", issued.ID)
	}
	if err == nil {
		err = s.confirmIssue(ctx, func(ctx context.Context) error {
			_, err := s.Store.RevokeToken(ctx, issued.ID)
			return err
		})
	}
	if err != nil {
		return nil, err
	}
	return &skegv1.CreateTokenResponse{Token: issued.Encode(), Expires: timestamppb.New(expires), Id: issued.ID}, nil
}

func (s *server) ListTokens(ctx context.Context, _ *skegv1.ListTokensRequest) (*skegv1.ListTokensResponse, error) {
	stored, err := s.Store.Tokens(ctx)
	var tokens []*skegv1.Token
	for id, t := range stored {
		tokens = append(tokens, describeToken(id, t))
	}
	slices.SortFunc(tokens, func(a, b *skegv1.Token) int {
		return cmp.Or(a.GetExpires().AsTime().Compare(b.GetExpires().AsTime()), cmp.Compare(a.GetId(), b.GetId()))
	})
	return &skegv1.ListTokensResponse{Tokens: tokens}, err
}

func (s *server) RevokeToken(ctx context.Context, request *skegv1.RevokeTokenRequest) (*skegv1.RevokeTokenResponse, error) {
	if token.IsID(request.GetId()) { // any other text may be a whole token
		callOf(ctx).addSubject("token %s", request.GetId())
	}
	revoked, err := s.Members.RevokeToken(ctx, request.GetId())
	return &skegv1.RevokeTokenResponse{Token: describeToken(request.GetId(), revoked)}, err
}

func describeToken(id string, t records.Token) *skegv1.Token {
	return &skegv1.Token{
		Id: id, Role: string(t.Role), Pool: t.Pool, Uses: max(t.Limit(), 0), Unlimited: t.Uses == records.UnlimitedUses, Used: t.Admitted(),
		Expires: timestamppb.New(t.Expires), State: string(t.State(time.Now())), Issuer: t.Issuer,
	}
}
