package pki_test

import (
	"os"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/skeg-project/skeg/internal/pki/pki"
)

func TestAPowerCutDoesNotGetALeafsOldKeyCertifiedByTheNewCA(t *testing.T) {
	f := newFixture(t)
	now, dir, roots := f.now, f.dir, f.roots
	ensure := func(keys pki.Keys) []byte {
		_, _, err := pki.Ensure(dir, keys, &f.cluster, f.node, f.overrides, now)
		require.NoError(t, err)
		key, err := os.ReadFile(pki.SkegNode.Key(dir))
		require.NoError(t, err)
		return key
	}
	from := pki.KeySet{Roots: roots}
	old := ensure(pki.FirstKeys(roots))
	to, err := from.Replace(pki.ScopeCA, 1, now)
	require.NoError(t, err)
	keys := pki.Keys{Rotation: (*pki.Rotation)(nil).Begin(pki.ScopeCA, from.Public(), to.Public(), false, 2, now), Sets: []pki.KeySet{from, to}}
	require.NotEqual(t, old, ensure(keys))

	require.NoError(t, os.WriteFile(pki.SkegNode.Key(dir), old, 0o600))
	assert.NotEqual(t, old, ensure(keys), "only the certificate reached the disk")
	require.NoError(t, os.WriteFile(pki.SkegNode.Key(dir), old, 0o600))
	require.NoError(t, os.Truncate(pki.SkegNode.Cert(dir), 0))
	assert.NotEqual(t, old, ensure(keys), "the certificate was left empty")
}
