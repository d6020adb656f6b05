package keyring_test

import (
	"encoding/base64"
	"io/fs"
	"os"
	"path/filepath"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/skeg-project/skeg/internal/model/records"
	"github.com/skeg-project/skeg/internal/node/keyring"
	"github.com/skeg-project/skeg/internal/node/statedir"
	"github.com/skeg-project/skeg/internal/pki/pki"
)

func TestASeedsKeysStayUntilARotationAndAreThenGoneFromTheDisk(t *testing.T) {
	roots, err := pki.NewRoots(time.Now())
	require.NoError(t, err)
	dir, seed := statedir.Dir(t.TempDir()), statedir.Seed{Epoch: 1, Roots: roots}
	require.NoError(t, dir.Reseed(seed))
	onDisk := func() (all string) {
		require.NoError(t, filepath.WalkDir(string(dir), func(path string, _ fs.DirEntry, err error) error {
			data, _ := os.ReadFile(path) // a directory has no text
			all += string(data)
			return err
		}))
		return all
	}
	var revision int64
	ring, err := keyring.Open(dir, seed)
	require.NoError(t, err)
	follow := func(rotation *pki.Rotation) {
		revision++
		_, err := ring.Follow(&records.Revision{Summary: records.Summary{Number: revision}, Rotation: rotation})
		require.NoError(t, err)
	}
	var phases []pki.Phase
	ring.OnChange(func(keys pki.Keys) {
		if keys.Rotation != nil {
			phases = append(phases, keys.Rotation.Phase)
		}
	})

	untouched := onDisk()
	follow(nil)
	assert.Equal(t, untouched, onDisk())
	from := ring.Keys().Sets[0]
	to, err := from.Replace(pki.ScopeAll, revision, time.Now())
	require.NoError(t, err)
	require.NoError(t, ring.Propose(to))
	require.NoError(t, ring.Propose(to), "a push may be repeated")
	planted := to
	planted.Roots.StoreKey = from.Roots.StoreKey
	assert.ErrorContains(t, ring.Propose(planted), "other keys under the name")
	assert.NotContains(t, onDisk(), `"format":2`, "an earlier skegd can still run")

	follow((*pki.Rotation)(nil).Begin(pki.ScopeAll, from.Public(), to.Public(), false, revision+1, time.Now().UTC()))
	assert.Contains(t, onDisk(), `"format":2`, "an earlier skegd refuses the seed")
	for ring.Keys().Rotation.Active() {
		follow(ring.Keys().Rotation.Next(revision + 1))
	}
	assert.Equal(t, []pki.Phase{pki.PhaseTrust, pki.PhaseSign, pki.PhaseRetire, pki.PhaseDone}, phases)
	assert.NotContains(t, onDisk(), base64.StdEncoding.EncodeToString(roots.StoreKey))

	seed, _, err = dir.Seed().Read()
	require.NoError(t, err)
	keys, err := dir.Keys(seed)
	require.NoError(t, err)
	assert.Equal(t, to.Roots, keys.Signing())
	require.NoError(t, os.RemoveAll(string(dir.Epoch(1))))
	_, err = keyring.Open(dir, seed)
	assert.ErrorContains(t, err, "keyring.json is missing")
}
