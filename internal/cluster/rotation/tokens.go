package rotation

import (
	"context"
	"crypto"
	"crypto/sha256"
	"crypto/x509"
	"encoding/base64"
	"encoding/json"
	"fmt"
	"maps"
	"slices"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/util/keyutil"

	"github.com/skeg-project/skeg/internal/k8s/client"
	"github.com/skeg-project/skeg/internal/model/records"
	"github.com/skeg-project/skeg/internal/pki/pki"
	"github.com/skeg-project/skeg/pkg/config"
	"github.com/skeg-project/skeg/pkg/resources"
)

// tokenReread is how long after a kubelet's restart its pods may still use their old tokens. The kubelet writes new ones as it
// starts, and client-go reads the file once a minute.
const tokenReread = 75 * time.Second

const (
	// lastUsedLabel is the day on which an API server last accepted the token of a Secret.
	lastUsedLabel = "kubernetes.io/legacy-token-last-used"
	// inUse is how long after that day the token counts as needed.
	inUse = 30 * 24 * time.Hour
)

// podsRereadingTokens blocks retirement while a node whose kubelet has just restarted runs pods.
func (s *survey) podsRereadingTokens(ctx context.Context) error {
	for _, node := range justRestarted(s.state, s.now) {
		pods, err := s.kubernetes.Pods.List(ctx, client.Query[*corev1.Pod]{
			Fields: client.Field("spec.nodeName", node) + "," + client.Field("status.phase", string(corev1.PodRunning)),
		})
		if err != nil {
			return err
		}
		// A static pod cannot have a token.
		if slices.ContainsFunc(pods, func(pod *corev1.Pod) bool { return pod.Annotations[corev1.MirrorPodAnnotationKey] == "" }) {
			s.add(resources.KeyDependent{Kind: kindPods, Reason: "they read their new tokens within about a minute", Blocks: true})
			break
		}
	}
	return nil
}

func justRestarted(state *records.ClusterState, now time.Time) (nodes []string) {
	if r := state.Head.Rotation; r.Replaces(pki.ScopeServiceAccountKey) {
		for node, steps := range state.NodeSteps {
			if slices.ContainsFunc(steps, func(s records.NodeStep) bool {
				return s.Component == config.ComponentKubelet && s.Revision >= r.Since && now.Sub(s.Ended) < tokenReread
			}) {
				nodes = append(nodes, node)
			}
		}
	}
	return nodes
}

// olderPods counts, by namespace, the pods that may have read the CA or a token from before the new keys.
func (s *survey) olderPods(ctx context.Context) error {
	if !s.rotation.Replaces(pki.ScopeCA, pki.ScopeServiceAccountKey) {
		return nil
	}
	counts := map[string]int{}
	_, err := s.kubernetes.Pods.List(ctx, client.Query[*corev1.Pod]{
		Fields: client.Field("status.phase", string(corev1.PodRunning)),
		Trim: func(pod *corev1.Pod) *corev1.Pod {
			if pod.Annotations[corev1.MirrorPodAnnotationKey] == "" && pod.CreationTimestamp.Time.Before(s.switched) {
				counts[pod.Namespace]++
			}
			return nil
		},
	})
	for _, namespace := range slices.Sorted(maps.Keys(counts)) {
		s.add(resources.KeyDependent{
			Kind: kindPods, Name: namespace, Reason: fmt.Sprintf("%d older than the new keys; restart any that reads its token or the CA only once", counts[namespace]),
		})
	}
	return err
}

// tokenSecrets lists the Secrets whose token the old key has signed. Kubernetes signs one again only if its token is removed.
func (s *survey) tokenSecrets(ctx context.Context) error {
	if !s.rotation.Replaces(pki.ScopeServiceAccountKey) {
		return nil
	}
	old, err := keyID(s.old.ServiceAccountKey)
	if err != nil {
		return err
	}
	query := secretsOfType(corev1.SecretTypeServiceAccountToken)
	query.Trim = func(secret *corev1.Secret) *corev1.Secret {
		if signerOf(string(secret.Data[corev1.ServiceAccountTokenKey])) == old {
			s.add(describeTokenSecret(&secret.ObjectMeta, s.now))
		}
		return nil
	}
	_, err = s.kubernetes.Secrets.List(ctx, query)
	return err
}

func describeTokenSecret(secret *metav1.ObjectMeta, now time.Time) resources.KeyDependent {
	dependent, use := resources.KeyDependent{Kind: kindTokenSecret, Name: client.Key(secret)}, "no use is on record"
	if used, err := time.Parse(time.DateOnly, secret.Labels[lastUsedLabel]); err == nil {
		dependent.Blocks, use = now.Sub(used) < inUse, "it was last used on "+used.Format(time.DateOnly)
	}
	dependent.Reason = "the old key has signed it, and " + use + `; patch it with {"data":{"token":null}} for a new token`
	return dependent
}

// keyID returns the name by which a service account token refers to the key that has signed it.
func keyID(privateKey string) (string, error) {
	key, err := keyutil.ParsePrivateKeyPEM([]byte(privateKey))
	if err != nil {
		return "", fmt.Errorf("the old service account key: %w", err)
	}
	public, err := x509.MarshalPKIXPublicKey(key.(crypto.Signer).Public())
	sum := sha256.Sum256(public)
	return base64.RawURLEncoding.EncodeToString(sum[:]), err
}

// signerOf returns the keyID in a token's header, or "" if it has none.
func signerOf(token string) string {
	encoded, _, _ := strings.Cut(token, ".")
	text, _ := base64.RawURLEncoding.DecodeString(encoded)
	var header struct {
		KeyID string `json:"kid"`
	}
	_ = json.Unmarshal(text, &header)
	return header.KeyID
}
