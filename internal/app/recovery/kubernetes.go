package recovery

import (
	"bytes"
	"context"
	"fmt"
	"path"
	"slices"

	clientv3 "go.etcd.io/etcd/client/v3"

	"github.com/skeg-project/skeg/internal/cluster/preflight"
	"github.com/skeg-project/skeg/internal/etcd/pages"
	"github.com/skeg-project/skeg/internal/model/sealed"
	"github.com/skeg-project/skeg/internal/pki/pki"
	"github.com/skeg-project/skeg/pkg/config"
)

// secretsPageSize is how many Secrets are held in memory at once. Each may have a megabyte.
const secretsPageSize = 32

// updateKubernetes does to Kubernetes' restored objects what the rotations since the snapshot would have done. No API server runs yet,
// so the snapshot's keys never come into force.
func (k keyChange) updateKubernetes(ctx context.Context, client *clientv3.Client, cluster *config.Cluster, pkiDir string) error {
	root := sealed.Prefix(cluster)
	if k.taken.Rotation.Replaces(pki.ScopeCA) || k.taken.Bundle(pki.CA) != k.restored.Bundle(pki.CA) {
		// API servers only add CAs to this ConfigMap, and create it if it is missing. A bootstrap token gets a certificate from any CA.
		if _, err := client.Txn(ctx).Then(
			clientv3.OpDelete(path.Join(root, "configmaps/kube-system/extension-apiserver-authentication")),
			clientv3.OpDelete(path.Join(root, "secrets/kube-system/bootstrap-token-"), clientv3.WithPrefix()),
		).Commit(); err != nil {
			return err
		}
	}
	// An operator's own encryption configuration has its own copy of any key of skeg's that it reads with.
	if files, own := cluster.APIServer.ExtraArgs[preflight.EncryptionFlag]; own && !slices.Contains(files, pki.EncryptionConfig.Path(pkiDir)) {
		return nil
	}
	for _, set := range k.taken.Sets {
		if to := k.restored.Signing(); !bytes.Equal(set.Roots.SecretsKey, to.SecretsKey) {
			if err := reencrypt(ctx, client, path.Join(root, "secrets")+"/", set.Roots, to); err != nil {
				return fmt.Errorf("encrypt the Secrets with the cluster's key: %w", err)
			}
		}
	}
	return nil
}

// reencrypt moves the values below a prefix from one key for Secrets to another.
func reencrypt(ctx context.Context, client *clientv3.Client, prefix string, from, to pki.Roots) error {
	for page, err := range pages.Below(ctx, client.Get, prefix, secretsPageSize) {
		if err != nil {
			return err
		}
		var puts []clientv3.Op
		for _, kv := range page {
			if plain, ok := from.OpenSecret(kv.Value); ok {
				puts = append(puts, clientv3.OpPut(string(kv.Key), to.SealSecret(plain)))
			}
		}
		if _, err := client.Txn(ctx).Then(puts...).Commit(); err != nil {
			return err
		}
	}
	return nil
}
