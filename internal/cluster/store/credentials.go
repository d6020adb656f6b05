package store

import (
	"context"
	"errors"
	"time"

	clientv3 "go.etcd.io/etcd/client/v3"

	"github.com/skeg-project/skeg/internal/model/records"
	"github.com/skeg-project/skeg/internal/pki/credential"
)

// PutCredential records a credential, unless it is recorded already.
func (s *Store) PutCredential(ctx context.Context, c credential.Credential) error {
	return putOnce(ctx, s, credentialPrefix+c.ID, c)
}

// Credentials returns the recorded credentials, by ID.
func (s *Store) Credentials(ctx context.Context) (credential.Records, error) {
	all, _, err := list[credential.Credential](ctx, s, credentialPrefix)
	return all, err
}

// MarkCascading records that a credential is being revoked with all that followed from it.
func (s *Store) MarkCascading(ctx context.Context, c credential.Credential) error {
	c.Cascades = true
	return s.writeWithRetry(ctx, nil, put(s.codec, credentialPrefix+c.ID, c))
}

// Revoke marks a credential as revoked until it expires. Revoking it again writes nothing.
func (s *Store) Revoke(ctx context.Context, id string, expires time.Time) error {
	return putOnce(ctx, s, revokedPrefix+id, expires)
}

func putOnce[T any](ctx context.Context, s *Store, key string, record T) error {
	if err := s.writeWithRetry(ctx, []clientv3.Cmp{absent(key)}, put(s.codec, key, record)); !errors.Is(err, ErrStale) {
		return err
	}
	return nil
}

// collectCredentials keeps an expired credential for as long as a credential or a token that followed from it is kept.
func (s *Store) collectCredentials(ctx context.Context, state *records.ClusterState, now time.Time) error {
	all, err := s.Credentials(ctx)
	if err != nil {
		return err
	}
	tokens, err := s.Tokens(ctx)
	if err != nil {
		return err
	}
	needed := map[string]bool{}
	keep := func(id string) {
		for _, ancestor := range all.Lineage(id) {
			needed[ancestor] = true
		}
	}
	for _, token := range tokens {
		keep(token.Issuer)
	}
	for id, c := range all {
		if !credential.Lapsed(c.Expires, now) {
			keep(id)
		}
	}
	for id := range all {
		if !needed[id] {
			err = errors.Join(err, s.write(ctx, nil, clientv3.OpDelete(credentialPrefix+id)))
		}
	}
	for id, expires := range state.Revoked {
		if credential.Lapsed(expires, now) {
			err = errors.Join(err, s.write(ctx, nil, clientv3.OpDelete(revokedPrefix+id)))
		}
	}
	return err
}
