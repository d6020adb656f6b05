package change

import (
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/skeg-project/skeg/internal/cluster/preflight"
	"github.com/skeg-project/skeg/internal/model/records"
	"github.com/skeg-project/skeg/internal/pki/pki"
	"github.com/skeg-project/skeg/pkg/config"
)

func TestAnOwnEncryptionConfigurationMustFollowSkegsKey(t *testing.T) {
	set, err := pki.KeySet{}.Replace(pki.ScopeEncryptionKey, 1, time.Now())
	require.NoError(t, err)
	var rotation *pki.Rotation
	rotation = rotation.Begin(pki.ScopeEncryptionKey, pki.PublicKeys{}, set.Public(), false, 2, time.Now())
	own := func(keyName string) config.Component {
		return config.Component{
			ExtraArgs:  map[string]config.Arg{preflight.EncryptionFlag: {"own.yaml"}},
			ExtraFiles: map[string]string{"own.yaml": "resources: [{resources: [secrets], providers: [{secretbox: {keys: [{name: " + keyName + ", secret: a}]}}]}]"},
		}
	}

	next := &records.Revision{}
	next.Config.APIServer.ExtraArgs = own("key1").ExtraArgs
	require.ErrorContains(t, checkDuringRotation(&records.ClusterState{Head: &records.Revision{Rotation: rotation}}, next), preflight.EncryptionFlag)

	name := rotation.Next(3).Next(4).Next(5).SecretsKeyName()
	skegs := preflight.EncryptionOf(config.Component{}, name)
	assert.Contains(t, skegs.Unreadable(preflight.EncryptionOf(own("key1"), name)), set.Roots.SecretsKeyName)
	assert.Empty(t, skegs.Unreadable(preflight.EncryptionOf(own(set.Roots.SecretsKeyName), name)))
}
