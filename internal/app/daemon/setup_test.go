package daemon

import (
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/skeg-project/skeg/internal/app/setup"
	"github.com/skeg-project/skeg/internal/cluster/store"
	"github.com/skeg-project/skeg/internal/etcd/backup"
	"github.com/skeg-project/skeg/internal/etcd/snapshot"
	"github.com/skeg-project/skeg/internal/model/configdoc"
	"github.com/skeg-project/skeg/internal/model/records"
	"github.com/skeg-project/skeg/internal/node/statedir"
	"github.com/skeg-project/skeg/internal/pki/pki"
	"github.com/skeg-project/skeg/internal/testing/etcdtest"
	"github.com/skeg-project/skeg/internal/testing/pkitest"
)

func TestARestoreWarnsOfTheEndpointThatItKeepsAndTheCAThatItReplaces(t *testing.T) {
	const text = "apiVersion: skeg.dev/v1\nkind: Cluster\nname: prod\nendpoint: https://prod.example.com:6443\nkubernetes: {version: 1.34.3}\n"
	cluster, err := configdoc.ParseCluster(configdoc.Source{Text: []byte(text)})
	require.NoError(t, err)
	roots, err := pki.NewRoots(time.Now())
	require.NoError(t, err)
	client := etcdtest.Start(t)
	shared, err := store.New(client, roots.StoreKey)
	require.NoError(t, err)
	require.NoError(t, shared.Bootstrap(t.Context(), &records.Revision{Summary: records.Summary{Number: 1}, Text: text, Config: *cluster}))
	archive, err := snapshot.Save(t.Context(), t.TempDir(), 1, client, snapshot.Info{Cluster: "prod", ClusterID: "c0ffee", Roots: roots})
	require.NoError(t, err)

	restore := func(cluster *configdoc.Source) (warnings []string) {
		node := &configdoc.Source{Text: []byte(
			"{apiVersion: skeg.dev/v1, kind: Node, name: n1, address: 127.213.77.1, balancer: {address: 127.213.77.1}, executor: process}")}
		checks := setup.Checks{Skip: true, Warn: func(text string) { warnings = append(warnings, text) }}
		require.NoError(t, initFromSnapshot(t.Context(), statedir.Dir(t.TempDir()), configdoc.File{Cluster: cluster, Node: node}, archive, backup.Options{}, checks))
		return warnings
	}
	warnings := restore(nil)
	require.Len(t, warnings, 1)
	assert.Contains(t, warnings[0], "keeps the snapshot's endpoint, https://prod.example.com:6443")
	assert.Empty(t, restore(&configdoc.Source{Text: []byte(strings.Replace(text, "prod.example", "drill.example", 1))}))

	own := pkitest.Files{}.With(pki.EtcdCA, pkitest.CA{}.New("company", pkitest.ECDSA(), time.Now())).Roots(t, time.Now())
	archive, err = snapshot.Save(t.Context(), t.TempDir(), 1, client, snapshot.Info{Cluster: "prod", ClusterID: "c0ffee", Roots: roots.WithAuthorityOf(own, pki.EtcdCA)})
	require.NoError(t, err)
	assert.Contains(t, restore(nil)[0], "your own CA for etcd has been replaced")
}
