package change_test

import (
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/skeg-project/skeg/internal/cluster/change"
	"github.com/skeg-project/skeg/internal/pki/pki"
)

func TestUpgradesAndRewritesWaitForARotation(t *testing.T) {
	c := bootstrap(t, base)
	assert.Empty(t, c.changes(change.Rotate{Scope: pki.ScopeAll}).Warnings)
	c.refuses(change.Upgrade{To: v133}, "change Kubernetes' version once it has ended")
	c.refuses(patch("etcd: {version: 3.7.5}"), "change etcd's minor once it has ended")
	c.refuses(change.Rewrite{}, "rewrite the stored objects once it has ended")
	c.changes(patch("etcd: {version: 3.6.17}"))
}

func TestANewTypeOfKeyDoesNotGoWithANewMinorOfEtcd(t *testing.T) {
	c := bootstrap(t, base)
	c.rollOut()
	roots, err := pki.NewRoots(time.Now())
	require.NoError(t, err)
	_, err = c.Draft(t.Context(), c.state(), change.Request{
		Edit: patch("etcd: {version: 3.7.5}\nserviceAccounts: {keyType: rsa}"), Keys: pki.KeySet{Roots: roots}, SkipPreflight: true,
	})
	assert.ErrorContains(t, err, "etcd's minor changes too")
}

func TestARotationSaysWhoCanReadTheNewKeysInBackups(t *testing.T) {
	for snapshots, want := range map[string]string{
		"{encryptTo: [age1ql3z7hjy54pw3hyww5ayyfg7zqgvc7w3j2elw8zmrj2kg5sfn9aqmcac8p]}": "the recipients in etcd.snapshots.encryptTo",
		"{upload: {url: 'file:///backups', unencrypted: true}}":                         "uploaded unencrypted",
	} {
		c := bootstrap(t, base+"etcd: {snapshots: "+snapshots+"}\n")
		assert.Contains(t, strings.Join(c.changes(change.Rotate{Scope: pki.ScopeAll}).Warnings, "\n"), want)
		assert.Empty(t, c.changes(patch("scheduler: {extraArgs: {v: 2}}")).Warnings)
	}
}
