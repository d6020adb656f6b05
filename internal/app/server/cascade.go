package server

import (
	"context"
	"fmt"
	"maps"
	"slices"
	"time"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	skegv1 "github.com/skeg-project/skeg/api/skeg/v1"
	"github.com/skeg-project/skeg/internal/cluster/features"
	"github.com/skeg-project/skeg/internal/model/records"
	"github.com/skeg-project/skeg/internal/pki/credential"
)

// A cascade marks its credential, and then lists what followed from it. A call that issues a credential or a token stores its record,
// and then looks for a mark in the caller's lineage. So either the cascade finds the record, or the call finds the mark and returns nothing.

var errCascaded = status.Error(codes.Unauthenticated, "your credential followed from one that has been revoked with --cascade")

// confirmIssue fails if a cascade takes what the caller has just been issued. It then calls revoke, so that the record does not look valid.
func (s *server) confirmIssue(ctx context.Context, revoke func(context.Context) error) error {
	all, err := s.Store.Credentials(ctx)
	if err != nil || !all.Cascaded(callerOf(ctx).credential.ID) {
		return err
	}
	_ = revoke(context.WithoutCancel(ctx)) // nobody gets the secret either way
	return errCascaded
}

// beginCascade stops a credential's descendants from issuing any more.
func (s *server) beginCascade(ctx context.Context, all credential.Records, target credential.Credential, force bool) error {
	if own := callerOf(ctx).credential.ID; !force && slices.Contains(all.Lineage(own), target.ID) {
		return invalid("the credential that you are using followed from %s, and would be revoked too; use one from "+
			"`skegctl credentials --role admin --state-dir` on a control-plane node, or add --force", target.ID)
	}
	state, err := s.Store.Current(ctx)
	if err != nil {
		return err
	}
	if err := features.CheckNode(state, features.Cascade); err != nil {
		return failedPrecondition(fmt.Errorf("nothing was revoked, since %w", err))
	}
	return s.Store.MarkCascading(ctx, target)
}

// finishCascade revokes what followed from a credential that beginCascade has marked.
func (s *server) finishCascade(ctx context.Context, root string) (*skegv1.Cascade, error) {
	all, err := s.Store.Credentials(ctx)
	if err != nil {
		return nil, err
	}
	taken, now := &skegv1.Cascade{}, time.Now()
	for _, c := range byAge(all) {
		if slices.Contains(all.Lineage(c.Issuer), root) && !credential.Lapsed(c.Expires, now) {
			if err := s.Store.Revoke(ctx, c.ID, c.Expires); err != nil {
				return nil, err
			}
			taken.Credentials = append(taken.Credentials, describeCredential(all, c, true))
		}
	}
	tokens, err := s.Store.Tokens(ctx)
	if err != nil {
		return nil, err
	}
	for _, id := range slices.Sorted(maps.Keys(tokens)) {
		// A spent token is revoked too, because the node that used it may repeat its join.
		if t := tokens[id]; slices.Contains(all.Lineage(t.Issuer), root) {
			if t, err = s.Store.RevokeToken(ctx, id); err != nil {
				return nil, err
			}
			taken.Tokens = append(taken.Tokens, describeToken(id, t))
		} else if t.Issuer == "" && t.State(now) == records.TokenValid {
			taken.Unattributed = append(taken.Unattributed, describeToken(id, t))
		}
	}
	callOf(ctx).addSubject("with %d credentials and %d tokens", len(taken.GetCredentials()), len(taken.GetTokens()))
	return taken, nil
}
