package rotation

import (
	"bytes"
	"context"
	"fmt"
	"strings"

	corev1 "k8s.io/api/core/v1"

	"github.com/skeg-project/skeg/internal/cluster/preflight"
	"github.com/skeg-project/skeg/internal/etcd/pages"
	"github.com/skeg-project/skeg/internal/k8s/rewrite"
	"github.com/skeg-project/skeg/internal/model/records"
	"github.com/skeg-project/skeg/internal/pkg/kubehttp"
	"github.com/skeg-project/skeg/internal/pki/pki"
	"github.com/skeg-project/skeg/pkg/resources"
)

const (
	// secretsKey is where an API server keeps Secrets in etcd, as secretsKey + NAMESPACE/NAME.
	secretsKey = "/registry/secrets/"
	// encryptedPrefix begins a value that any provider has encrypted.
	encryptedPrefix = "k8s:enc:"
	// secretsPageSize is how many Secrets are held in memory at once. Each may have a megabyte.
	secretsPageSize = 50
	// namedSecrets is how many Secrets an error names.
	namedSecrets = 5
)

var secretsResource = corev1.SchemeGroupVersion.WithResource("secrets")

// ownEncryption reports whether the API servers have an operator's encryption configuration.
func ownEncryption(state *records.ClusterState) bool {
	_, own := state.Head.Config.APIServer.ExtraArgs[preflight.EncryptionFlag]
	return own
}

// storedSecrets tells how the Secrets in etcd are encrypted.
type storedSecrets struct {
	count int
	// old are under the key that is to be retired, and plain are not encrypted.
	old, plain []rewrite.Name
}

// RewriteSecrets has the API servers store the Secrets again that need the old key, and checks in etcd that none is left. etcd itself
// tells what is left to do, so any leader can go on where another has stopped.
//
// own says that the API servers have an operator's encryption configuration. That may read with skeg's key, so the Secrets under
// that key are rewritten too. If one stays under it, the configuration writes with a copy of its own, and does not need skeg's.
func (w *Work) RewriteSecrets(ctx context.Context, old pki.Roots, own bool) error {
	stored, err := w.readSecrets(ctx, old)
	if err != nil {
		return err
	}
	if stored.count == 0 {
		return w.rewriteUnseen(ctx)
	}
	due := stored.old
	if !own {
		due = append(due, stored.plain...)
	}
	if len(due) == 0 {
		return nil
	}
	result, err := w.rewriter.Writer(secretsResource).Rewrite(ctx, due)
	if err == nil {
		stored, err = w.readSecrets(ctx, old)
	}
	if err != nil {
		return err
	}
	left := map[rewrite.Name]bool{}
	for _, name := range stored.old {
		left[name] = true
	}
	var refused []rewrite.Name
	for _, refusal := range result.Refused {
		if left[refusal.Name] {
			refused = append(refused, refusal.Name)
		}
	}
	if len(refused) == 0 && len(left) > 0 && !own {
		return fmt.Errorf("an API server has stored %s under the old key again; check the Node documents for an %s", nameSecrets(stored.old), preflight.EncryptionFlag)
	}
	return refusalOf(refused)
}

// rewriteUnseen rewrites all Secrets if etcd seems to have none. An operator's flags may have the API servers keep them elsewhere.
func (w *Work) rewriteUnseen(ctx context.Context) error {
	var refused []rewrite.Name
	if err := w.rewriter.All(ctx, secretsResource, "", func(result rewrite.Result, _ string) error {
		for _, refusal := range result.Refused {
			refused = append(refused, refusal.Name)
		}
		return nil
	}); err != nil {
		return err
	}
	return refusalOf(refused)
}

// refusalOf leaves out the API server's reasons. A webhook may quote a Secret, and the error is logged.
func refusalOf(refused []rewrite.Name) error {
	if len(refused) == 0 {
		return nil
	}
	return fmt.Errorf("the API server refuses to store %s under the new key; `kubectl patch secret -n %s %s -p '{}'` shows why",
		nameSecrets(refused), refused[0].Namespace, refused[0].Name)
}

func nameSecrets(names []rewrite.Name) string {
	if len(names) == 1 {
		return "the Secret " + names[0].String()
	}
	var shown []string
	for _, name := range names[:min(len(names), namedSecrets)] {
		shown = append(shown, name.String())
	}
	text := "the Secrets " + strings.Join(shown, ", ")
	if more := len(names) - len(shown); more > 0 {
		text += fmt.Sprintf(" and %d more", more)
	}
	return text
}

func (w *Work) readSecrets(ctx context.Context, old pki.Roots) (stored storedSecrets, _ error) {
	for page, err := range pages.Below(ctx, pages.Within(kubehttp.RequestTimeout, w.Etcd.Client.Get), secretsKey, secretsPageSize) {
		if err != nil {
			return stored, fmt.Errorf("reading the Secrets in etcd: %w", err)
		}
		for _, kv := range page {
			var name rewrite.Name
			name.Namespace, name.Name, _ = strings.Cut(string(kv.Key[len(secretsKey):]), "/")
			if encryptedWith(old, kv.Value) {
				stored.old = append(stored.old, name)
			} else if !bytes.HasPrefix(kv.Value, []byte(encryptedPrefix)) {
				stored.plain = append(stored.plain, name)
			}
		}
		stored.count += len(page)
	}
	return stored, nil
}

// encryptedWith tries the key, because an operator's own key may have the same name.
func encryptedWith(roots pki.Roots, value []byte) bool {
	_, opens := roots.OpenSecret(value)
	return opens
}

// ownEncryptionConfig says that an operator's encryption configuration is left alone, and whether it uses skeg's key.
func (s *survey) ownEncryptionConfig(ctx context.Context) error {
	if !s.rotation.Replaces(pki.ScopeEncryptionKey) || !ownEncryption(s.state) {
		return nil
	}
	stored, err := s.readSecrets(ctx, s.old)
	reason := "it is your own, so skeg replaces none of its keys"
	if len(stored.old) > 0 {
		reason += fmt.Sprintf("; skeg's old key opens %d of the Secrets, and will for as long as your configuration writes with a copy of it", len(stored.old))
	}
	s.add(resources.KeyDependent{Kind: kindEncryptionConfig, Reason: reason})
	return err
}
