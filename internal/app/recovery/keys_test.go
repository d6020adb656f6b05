package recovery

import (
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	clientv3 "go.etcd.io/etcd/client/v3"

	"github.com/skeg-project/skeg/internal/etcd/snapshot"
	"github.com/skeg-project/skeg/internal/model/sealed"
	"github.com/skeg-project/skeg/internal/node/statedir"
	"github.com/skeg-project/skeg/internal/pki/pki"
	"github.com/skeg-project/skeg/internal/testing/etcdtest"
	"github.com/skeg-project/skeg/pkg/config"
)

// phasesOfARotation returns a node's keyring as it is once the new keys are proposed, and then in Trust, Sign, Retire and Done.
func phasesOfARotation(t *testing.T) []pki.Keyring {
	roots, err := pki.NewRoots(time.Now())
	require.NoError(t, err)
	ring := pki.FirstKeyring(roots)
	next, err := ring.Sets[0].Replace(pki.ScopeAll, 1, time.Now())
	require.NoError(t, err)
	ring.Sets = append(ring.Sets, next)
	rings := []pki.Keyring{ring}
	for r := ring.Rotation.Begin(pki.ScopeAll, ring.Sets[0].Public(), next.Public(), false, 2, time.Now().UTC()); ; r = r.Next(r.Since + 1) {
		if rings = append(rings, ring.At(r.Since, r)); !r.Active() {
			return rings
		}
	}
}

func keysOf(t *testing.T, ring pki.Keyring) pki.Keys {
	keys, err := ring.Keys()
	require.NoError(t, err)
	return keys
}

// choose restores a snapshot of the cluster "prod". present is nil for a new machine.
func choose(t *testing.T, taken pki.Keyring, cluster string, present *pki.Keyring) keyChange {
	info, o := snapshot.Info{ClusterID: "prod"}, Options{Dir: statedir.Dir(t.TempDir())}
	if info.SetKeys(keysOf(t, taken)); present != nil {
		o.Seed = &statedir.Seed{ClusterID: cluster, Keyring: present}
	}
	change, err := o.chooseKeys(info)
	require.NoError(t, err)
	require.NoError(t, change.restored.Validate())
	return change
}

func assertSameButForEtcd(t *testing.T, wanted, restored pki.Keys, what string) {
	assert.NotContains(t, wanted.Bundle(pki.EtcdCA), restored.Bundle(pki.EtcdCA), what)
	assert.Equal(t, withAuthorityOf(wanted, restored.Signing(), pki.EtcdCA), restored, what)
}

func TestARestoreNeverMovesAClustersKeysBackwards(t *testing.T) {
	rings := phasesOfARotation(t)
	for taken := range rings {
		assertSameButForEtcd(t, keysOf(t, rings[taken]), choose(t, rings[taken], "", nil).restored, fmt.Sprint("on a new machine, snapshot ", taken))
		for present := range rings {
			restored := choose(t, rings[taken], "prod", &rings[present]).restored
			assertSameButForEtcd(t, keysOf(t, rings[max(taken, present)]), restored, fmt.Sprintf("snapshot %d on node %d", taken, present))
		}
	}
}

func TestTheSnapshotOfACopyThatRotatedByItselfLeavesTheKeysAlone(t *testing.T) {
	rings := phasesOfARotation(t)
	original := pki.FirstKeyring(rings[0].Sets[0].Roots)
	change := choose(t, rings[len(rings)-1], "prod", &original)
	assertSameButForEtcd(t, keysOf(t, original), change.restored, "")
	assert.Len(t, change.notes(), 1)
}

func TestAnotherClustersSnapshotBringsItsKeysButForTheAPIsCA(t *testing.T) {
	own, other := phasesOfARotation(t), phasesOfARotation(t)
	present := own[len(own)-1]
	for _, taken := range other {
		restored := choose(t, taken, "staging", &present).restored
		assert.Equal(t, keysOf(t, taken).Bundle(pki.CA), restored.Bundle(pki.CA))
		assert.Equal(t, keysOf(t, present).Bundle(pki.SkegCA), restored.Bundle(pki.SkegCA))
		worker := keysOf(t, pki.Keyring{Worker: true, Rotation: restored.Rotation.ForWorkers()})
		assert.Equal(t, restored.Bundle(pki.CA)+restored.Bundle(pki.SkegCA), worker.Bundle(pki.CA)+worker.Bundle(pki.SkegCA))
	}
}

func TestASealedCopyDoesNotGoOnRotating(t *testing.T) {
	for _, ring := range phasesOfARotation(t) {
		var info snapshot.Info
		info.SetKeys(keysOf(t, ring))
		change, err := Options{copy: &sealed.Record{}}.chooseKeys(info)
		require.NoError(t, err)
		keys := keysOf(t, change.restored.Keyring())
		assert.False(t, keys.Rotation.Active())
		assert.Equal(t, info.Roots.Kubernetes.Cert, keys.Bundle(pki.CA))
	}
}

func TestRestoredSecretsEndUnderTheClustersKey(t *testing.T) {
	rings, client := phasesOfARotation(t), etcdtest.Start(t)
	change := choose(t, rings[0], "prod", &rings[len(rings)-1])
	old, present := change.taken.Signing(), change.restored.Signing()
	const count = 2*secretsPageSize + 1
	for root, c := range map[string]struct {
		flags string
		ends  pki.Roots
	}{
		"/registry": {"", present},
		"/moved":    {"etcd-prefix=moved/", present},
		"/own":      {"encryption-provider-config=own.yaml", old},
		"/skegs":    {"encryption-provider-config=" + pki.EncryptionConfig.Path("/pki"), present},
	} {
		cluster := &config.Cluster{}
		if root != "/registry" {
			flag, value, _ := strings.Cut(c.flags, "=")
			cluster.APIServer.ExtraArgs = map[string]config.Arg{"etcd-prefix": {root}}
			cluster.APIServer.ExtraArgs[flag] = []string{value}
		}
		puts := []clientv3.Op{
			clientv3.OpPut(root+"/secrets/kube-system/bootstrap-token-abcdef", "a token"),
			clientv3.OpPut(root+"/configmaps/kube-system/extension-apiserver-authentication", "the old CAs"),
			clientv3.OpPut(root+"/secrets/plain/text", "not encrypted"),
		}
		for n := range count {
			key := fmt.Sprint(root, "/secrets/default/", n)
			puts = append(puts, clientv3.OpPut(key, old.SealSecret([]byte(key))))
		}
		_, err := client.Txn(t.Context()).Then(puts...).Commit()
		require.NoError(t, err)

		require.NoError(t, change.updateKubernetes(t.Context(), client, cluster, "/pki"))
		stored, err := client.Get(t.Context(), root, clientv3.WithPrefix())
		require.NoError(t, err)
		require.Len(t, stored.Kvs, count+1, root)
		assert.Equal(t, "not encrypted", string(stored.Kvs[count].Value))
		for _, kv := range stored.Kvs[:count] {
			plain, _ := c.ends.OpenSecret(kv.Value)
			assert.Equal(t, string(kv.Key), string(plain))
		}
	}
}
