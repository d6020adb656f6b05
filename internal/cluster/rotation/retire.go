package rotation

import (
	"context"
	"encoding/pem"
	"errors"
	"fmt"
	"time"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/wait"
	"sigs.k8s.io/yaml"

	"github.com/skeg-project/skeg/internal/cluster/membership"
	"github.com/skeg-project/skeg/internal/etcd/admin"
	"github.com/skeg-project/skeg/internal/k8s/client"
	"github.com/skeg-project/skeg/internal/pki/pki"
)

const (
	// authenticationMap tells aggregated API servers whom to trust.
	authenticationMap = "extension-apiserver-authentication"
	clusterInfoMap    = "cluster-info"
	// clusterInfoPatience is how long the add-on applier may take to publish the new CA alone.
	clusterInfoPatience, clusterInfoPoll = 30 * time.Second, 250 * time.Millisecond
	purgeTimeout                         = 10 * time.Minute
)

// oldCAs is the set of certificates, as DER, that a rotation retires.
type oldCAs map[string]bool

func oldCAsOf(r *pki.Rotation) oldCAs {
	old := oldCAs{}
	for name, certificate := range r.From.CAs {
		if block, _ := pem.Decode([]byte(certificate)); block != nil && certificate != r.To.CAs[name] {
			old[string(block.Bytes)] = true
		}
	}
	return old
}

// removeFrom returns a PEM bundle without the old CAs, and whether it had any.
func (old oldCAs) removeFrom(bundle []byte) (kept []byte, found bool) {
	for block, rest := pem.Decode(bundle); block != nil; block, rest = pem.Decode(rest) {
		if old[string(block.Bytes)] {
			found = true
		} else {
			kept = append(kept, pem.EncodeToMemory(block)...)
		}
	}
	return kept, found
}

func (old oldCAs) in(bundle []byte) bool {
	_, found := old.removeFrom(bundle)
	return found
}

// distrustOldCAs sees to it that the cluster publishes the old CAs no more.
func (w *Work) distrustOldCAs(ctx context.Context, r *pki.Rotation) error {
	if !r.Replaces(pki.ScopeCA) {
		return nil
	}
	old := oldCAsOf(r)
	if err := client.Retry(ctx, func() error { return w.cleanAuthentication(ctx, old) }); err != nil {
		return fmt.Errorf("removing the old CAs from the ConfigMap %s: %w", authenticationMap, err)
	}
	var last error
	const immediate = true
	if wait.PollUntilContextTimeout(ctx, clusterInfoPoll, clusterInfoPatience, immediate, func(context.Context) (bool, error) {
		last = w.checkClusterInfo(ctx, old)
		return last == nil, nil
	}) != nil {
		return fmt.Errorf("the ConfigMap %s: %w", clusterInfoMap, errors.Join(last, ctx.Err()))
	}
	return nil
}

// cleanAuthentication edits the ConfigMap, to which API servers only add. Deleting it would work too, but an aggregated server that
// started meanwhile would fail. By now every API server has restarted without the old CAs, so none adds them again.
func (w *Work) cleanAuthentication(ctx context.Context, old oldCAs) error {
	configMaps := w.kubernetes.ConfigMaps.In(metav1.NamespaceSystem)
	published, err := configMaps.Get(ctx, authenticationMap)
	if err != nil {
		return ignoreNotFound(err)
	}
	var changed bool
	for _, field := range []string{"client-ca-file", "requestheader-client-ca-file"} {
		if kept, found := old.removeFrom([]byte(published.Data[field])); found {
			published.Data[field], changed = string(kept), true
		}
	}
	if changed {
		_, err = configMaps.Update(ctx, published)
	}
	return err
}

// checkClusterInfo only reads. The ConfigMap belongs to one of skeg's own add-ons, which the leader renders anew for each phase.
func (w *Work) checkClusterInfo(ctx context.Context, old oldCAs) error {
	info, err := w.kubernetes.ConfigMaps.In(metav1.NamespacePublic).Get(ctx, clusterInfoMap)
	if err != nil {
		return ignoreNotFound(err)
	}
	var kubeconfig struct {
		Clusters []struct {
			Cluster struct {
				CA []byte `json:"certificate-authority-data"`
			}
		}
	}
	if err := yaml.Unmarshal([]byte(info.Data["kubeconfig"]), &kubeconfig); err != nil {
		return err
	}
	for _, named := range kubeconfig.Clusters {
		if old.in(named.Cluster.CA) {
			return errors.New("it still has the old CA; `skegctl get manifeststatuses` says why it has not been applied")
		}
	}
	return nil
}

func ignoreNotFound(err error) error {
	if apierrors.IsNotFound(err) {
		return nil
	}
	return err
}

func secretsOfType(kind corev1.SecretType) client.Query[*corev1.Secret] {
	return client.Query[*corev1.Secret]{Fields: client.Field("type", string(kind))}
}

// endBootstrapTokens deletes the tokens with which whoever could read Secrets could still get a certificate from the new CA. A worker
// that needs one asks for another.
func (w *Work) endBootstrapTokens(ctx context.Context, r *pki.Rotation) error {
	if !r.Replaces(pki.ScopeCA) || r.Aborted {
		return nil
	}
	if err := w.kubernetes.Secrets.In(metav1.NamespaceSystem).DeleteAll(ctx, secretsOfType(corev1.SecretTypeBootstrapToken)); err != nil {
		return fmt.Errorf("deleting the bootstrap tokens: %w", err)
	}
	return nil
}

// purge names one member's purge in one rotation.
type purge struct {
	member uint64
	since  int64
}

// purgeEtcd removes what the old keys have encrypted from etcd's databases. It keeps the history since this phase began, which has
// no such values, so that no watch or paged list fails.
func (w *Work) purgeEtcd(ctx context.Context, r *pki.Rotation) error {
	if !r.Replaces(pki.ScopeEncryptionKey) || r.Aborted {
		return nil
	}
	ctx, cancel := context.WithTimeout(ctx, purgeTimeout)
	defer cancel()
	revision, err := w.Store.WrittenAt(ctx, r.Since)
	if err != nil {
		return err
	}
	for {
		next, due, err := w.nextToPurge(ctx, r)
		if err != nil || !due {
			return err
		}
		release, err := membership.ClaimEtcd(ctx, w.Store, next.Name, w.Node, membership.ToMaintain)
		if err != nil {
			return fmt.Errorf("etcd cannot be defragmented now: %w", err)
		}
		err = w.Etcd.Purge(ctx, next, revision)
		if release(); err != nil {
			return err
		}
		w.purged.Store(purge{next.ID, r.Since}, true)
	}
}

// nextToPurge prefers followers to the leader. It fails unless every member is healthy, because the next one pauses.
func (w *Work) nextToPurge(ctx context.Context, r *pki.Rotation) (next admin.Member, due bool, _ error) {
	members, err := w.Etcd.Statuses(ctx)
	for _, member := range members {
		if !member.Healthy {
			return next, false, fmt.Errorf("etcd cannot be defragmented while its member %s is not healthy", member)
		}
		if _, purged := w.purged.Load(purge{member.ID, r.Since}); !purged && !member.Learner && (!due || next.Leader) {
			next, due = member, true
		}
	}
	return next, due, err
}
