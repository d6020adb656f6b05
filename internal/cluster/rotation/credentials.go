package rotation

import (
	"cmp"
	"context"
	"fmt"
	"maps"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/skeg-project/skeg/internal/k8s/client"
	"github.com/skeg-project/skeg/internal/k8s/nodes"
	"github.com/skeg-project/skeg/internal/model/records"
	"github.com/skeg-project/skeg/internal/pki/credential"
	"github.com/skeg-project/skeg/internal/pki/pki"
	"github.com/skeg-project/skeg/pkg/resources"
)

// endsAccess reports whether the rotation ends credentials and join tokens. An abort does not.
func (s *survey) endsAccess() bool { return s.rotation.Replaces(pki.ScopeCA) && !s.rotation.Aborted }

// validCredentials returns the credentials that work now, oldest first.
func (s *survey) validCredentials(ctx context.Context) ([]credential.Credential, error) {
	all, err := s.Store.Credentials(ctx)
	keys := s.Keys()
	maps.DeleteFunc(all, func(id string, c credential.Credential) bool {
		_, revoked := s.state.Revoked[id]
		return revoked || c.Expires.Before(s.now) || keys.Retired(c.Issued)
	})
	return slices.SortedFunc(maps.Values(all), func(a, b credential.Credential) int {
		return cmp.Or(a.Issued.Compare(b.Issued), cmp.Compare(a.ID, b.ID))
	}), err
}

// outlasts reports whether the new CA has signed a credential.
func (s *survey) outlasts(c credential.Credential) bool {
	set, prepared := s.Keys().Keyring().Set(s.rotation.To.ID)
	return prepared && !pki.Keys{Sets: []pki.KeySet{set}}.Retired(c.Issued)
}

// credentials block nothing: ending them is what a rotation is for.
func (s *survey) credentials(ctx context.Context) error {
	if !s.endsAccess() {
		return nil
	}
	valid, err := s.validCredentials(ctx)
	for _, c := range slices.DeleteFunc(valid, s.outlasts) {
		s.add(resources.KeyDependent{Kind: kindCredential, Name: c.ID, Reason: fmt.Sprintf("%s %q ends with the old CA", c.Role, c.Name)})
	}
	return err
}

func (s *survey) joinTokens(ctx context.Context) error {
	if !s.endsAccess() {
		return nil
	}
	tokens, err := s.Store.Tokens(ctx)
	for _, id := range slices.Sorted(maps.Keys(tokens)) {
		if token := tokens[id]; token.State(s.now) == records.TokenValid {
			s.add(resources.KeyDependent{Kind: kindJoinToken, Name: id, Reason: fmt.Sprintf("it admits a %s until %s, and ends with the old CA", token.Role, stamp(token.Expires))})
		}
	}
	return err
}

// bootstrapTokens leaves out skeg's own, which workers replace by themselves.
func (s *survey) bootstrapTokens(ctx context.Context) error {
	if !s.endsAccess() {
		return nil
	}
	tokens, err := s.kubernetes.Secrets.In(metav1.NamespaceSystem).List(ctx, secretsOfType(corev1.SecretTypeBootstrapToken))
	for _, token := range tokens {
		if token.Annotations[nodes.MemberAnnotation] == "" {
			s.add(resources.KeyDependent{Kind: kindBootstrapToken, Name: client.Key(token), Reason: "it is deleted with the old CA"})
		}
	}
	return err
}

func stamp(t time.Time) string { return t.UTC().Format(time.RFC3339) }
