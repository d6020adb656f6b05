package server

import (
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	skegv1 "github.com/skeg-project/skeg/api/skeg/v1"
	"github.com/skeg-project/skeg/internal/cluster/rollout"
	"github.com/skeg-project/skeg/internal/pki/credential"
	"github.com/skeg-project/skeg/pkg/config"
)

func TestAChangeOfKeyTypeBeginsARotationThatAnAbortUndoes(t *testing.T) {
	c, ctx := startCluster(t), testContext(t)
	c.readyToRotate()
	patch := func(text string, dryRun bool) (*skegv1.ChangeResponse, error) {
		return c.n1.api(c.as(credential.Admin)).Change(ctx, &skegv1.ChangeRequest{
			SkipPreflight: true, DryRun: dryRun, Change: &skegv1.ChangeRequest_Patch{Patch: &skegv1.Document{Text: []byte(text)}},
		})
	}
	assert.NotContains(t, must(patch("serviceAccounts: {keyType: ecdsa}", true)).String(), "is rotated")
	_, err := patch("{serviceAccounts: {keyType: rsa}, kubernetes: {version: 1.34.4}}", false)
	assert.ErrorContains(t, err, "one change after the other")

	assert.Contains(t, must(patch("serviceAccounts: {keyType: rsa}", false)).String(), "is rotated to an rsa key")
	c.eventually(func() bool { return c.n2.Keyring.Keys().Lasting().KeyType() == config.KeyTypeRSA }, "n2 has the new key")
	_, err = patch("serviceAccounts: {keyType: ecdsa}", false)
	assert.ErrorContains(t, err, "is under way")

	state := *must(c.n1.Store.Current(ctx))
	assert.Equal(t, c.head.Text, rollout.Undo(&state, c.head, "a", "aborted", time.Now()).Text)
	state.Baseline.Revision = state.Head.Number // as after the first phase
	undo := rollout.Undo(&state, state.Head, "a", "aborted", time.Now())
	require.True(t, undo.Rotation.Aborted)
	assert.Equal(t, config.KeyTypeECDSA, undo.Config.ServiceAccounts.KeyType)
	assert.Contains(t, undo.Text, "keyType: ecdsa")
}
