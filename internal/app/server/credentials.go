package server

import (
	"cmp"
	"context"
	"maps"
	"slices"
	"time"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/types/known/timestamppb"

	skegv1 "github.com/skeg-project/skeg/api/skeg/v1"
	"github.com/skeg-project/skeg/internal/pki/credential"
	"github.com/skeg-project/skeg/internal/pki/pki"
)

func (s *server) IssueCredential(ctx context.Context, request *skegv1.IssueCredentialRequest) (*skegv1.IssueCredentialResponse, error) {
	wanted := credential.Request{
		Name: cmp.Or(request.GetName(), request.GetRole()), Role: credential.Role(request.GetRole()),
		Lifetime: cmp.Or(request.GetTtl().AsDuration(), credential.DefaultLifetime), PublicKey: request.GetPublicKey(),
	}
	if err := wanted.Check(); err != nil {
		return nil, invalid("%v", err)
	}
	keys, err := s.keysFor(ctx)
	if err != nil {
		return nil, err
	}
	certificate, err := s.issue(ctx, keys.Lasting(), wanted)
	return &skegv1.IssueCredentialResponse{Certificate: certificate, Ca: []byte(keys.Bundle(pki.SkegCA))}, err
}

// issue signs a credential for the caller, and records it.
func (s *server) issue(ctx context.Context, roots pki.Roots, wanted credential.Request) ([]byte, error) {
	certificate, err := credential.Sign(roots, wanted, time.Now())
	if err != nil {
		return nil, err
	}
	issued, err := credential.Parse(certificate)
	if err != nil {
		return nil, err
	}
	// Every certificate must be recorded in etcd before it is returned, so that it can be listed and revoked.
	if _, err := s.Store.Current(ctx); err != nil {
		return nil, err
	}
	issued.Issuer = callerOf(ctx).credential.ID
	callOf(ctx).addSubject("credential %s", issued.ID)
	if err := s.Store.PutCredential(ctx, issued); err != nil {
		return nil, err
	}
	if err := s.confirmIssue(ctx, func(ctx context.Context) error { return s.Store.Revoke(ctx, issued.ID, issued.Expires) }); err != nil {
		return nil, err
	}
	return certificate, nil
}

// credentials returns the credentials that the cluster knows of. For some revoked ones, only the ID and expiry are known.
func (s *server) credentials(ctx context.Context) (credential.Records, error) {
	state, err := s.Store.Current(ctx)
	if err == nil {
		err = s.storeSeen(ctx)
	}
	if err != nil {
		return nil, err
	}
	all, err := s.Store.Credentials(ctx)
	if err != nil {
		return nil, err
	}
	for id, expires := range state.Revoked {
		all[id] = cmp.Or(all[id], credential.Credential{ID: id, Expires: expires})
	}
	return all, nil
}

func (s *server) ListCredentials(ctx context.Context, _ *skegv1.ListCredentialsRequest) (*skegv1.ListCredentialsResponse, error) {
	all, err := s.credentials(ctx)
	response := &skegv1.ListCredentialsResponse{}
	for _, c := range byAge(all) {
		if c.Expires.After(time.Now()) && (c.Issued.IsZero() || !s.Keyring.Keys().Retired(c.Issued)) {
			response.Credentials = append(response.Credentials, describeCredential(all, c, s.revoked(ctx, c.ID)))
		}
	}
	return response, err
}

func (s *server) RevokeCredential(ctx context.Context, request *skegv1.RevokeCredentialRequest) (*skegv1.RevokeCredentialResponse, error) {
	id := request.GetId()
	if !credential.IsID(id) {
		return nil, invalid("%q is not a credential's ID; `skegctl credentials list` shows them", id)
	}
	all, err := s.credentials(ctx)
	if err != nil {
		return nil, err
	}
	target, listed := all[id]
	switch {
	case !request.GetForce() && id == callerOf(ctx).credential.ID:
		return nil, invalid("%s is the credential that you are using; issue yourself another first, or add --force", id)
	case !request.GetForce() && !listed:
		return nil, status.Errorf(codes.NotFound, "no credential %s is on record; check `skegctl credentials list`, or add --force to revoke it all the same", id)
	case !listed:
		target = credential.Credential{ID: id, Expires: time.Now().Add(credential.MaxLifetime).UTC()}
	}
	ctx = context.WithoutCancel(ctx) // the revocation may end this very call
	if request.GetCascade() {
		if err := s.beginCascade(ctx, all, target, request.GetForce()); err != nil {
			return nil, err
		}
	}
	if err := s.Store.Revoke(ctx, id, target.Expires); err != nil {
		return nil, err
	}
	response := &skegv1.RevokeCredentialResponse{Credential: describeCredential(all, target, true)}
	if request.GetCascade() {
		if response.Cascade, err = s.finishCascade(ctx, id); err != nil {
			return nil, status.Errorf(codes.Aborted, "%s has been revoked, but not all that followed from it; run the command again: %v", id, err)
		}
	}
	_, _ = s.Store.Current(ctx) // catch up, so that this node refuses the credential before it answers; the revocation is stored either way
	return response, nil
}

func byAge(all credential.Records) []credential.Credential {
	return slices.SortedFunc(maps.Values(all), func(a, b credential.Credential) int {
		return cmp.Or(a.Issued.Compare(b.Issued), cmp.Compare(a.ID, b.ID))
	})
}

func describeCredential(all credential.Records, c credential.Credential, revoked bool) *skegv1.Credential {
	message := &skegv1.Credential{Id: c.ID, Name: c.Name, Role: string(c.Role), Expires: timestamppb.New(c.Expires), Issuer: c.Issuer, Revoked: revoked}
	if message.IssuerName, message.Lineage = all[c.Issuer].Name, all.Lineage(c.Issuer); !c.Issued.IsZero() {
		message.Issued = timestamppb.New(c.Issued)
	}
	return message
}
