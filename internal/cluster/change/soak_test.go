package change_test

import (
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/skeg-project/skeg/internal/cluster/change"
	"github.com/skeg-project/skeg/internal/cluster/rollout"
	"github.com/skeg-project/skeg/internal/model/records"
	"github.com/skeg-project/skeg/internal/model/versions"
	"github.com/skeg-project/skeg/pkg/config"
)

const soak = "rollout: {soak: 6h}\n"

func TestASoakThatCannotBeKeptIsRefused(t *testing.T) {
	c := bootstrap(t, at("1.30.3")+soak)
	c.refuses(patch("rollout: {emulate: false}"), "patch.yaml", "needs emulate")
	c.refuses(patch("rollout: {soak: -1h}"), "rollout.soak")
	c.refuses(change.Upgrade{To: v132}, "Kubernetes 1.31.4 cannot emulate")
	c.changes(patch("rollout: {soak: null}"))
	c.changes(change.Upgrade{To: v132})
	c.refuses(patch(soak), "Kubernetes 1.31.4 cannot emulate")
}

func TestARevisionThatSoaksMustSuitTheOldVersion(t *testing.T) {
	c := bootstrap(t, base+soak)
	assert.Equal(t, v132, c.changes(change.Upgrade{To: v133}).Revision.SoakFrom)
	c.rollOut()
	c.refuses(patch("kubelet: {version: 1.33.4}"), "must also suit Kubernetes 1.32.3", "kubelet.version")

	c.preflight = true
	c.refuses(patch("apiServer: {extraArgs: {emulation-forward-compatible: true}}"), "could not return to 1.32.3", `no flag "emulation-forward-compatible"`)
	c.refuses(patch("scheduler: {image: 'mirror.test/scheduler:stable'}"), "could not return to 1.32.3", "kube-scheduler is pinned")
	assert.Equal(t, v132, c.changes(patch("scheduler: {extraArgs: {v: 2}}")).Revision.SoakFrom)
}

func TestARollbackDoesNotReturnToAnUpgradeThatWasAborted(t *testing.T) {
	c := bootstrap(t, base+soak)
	c.changes(patch("scheduler: {extraArgs: {v: 2}}"))
	c.rollOut()
	old, err := rollout.WithoutUpgrade(c.changes(change.Upgrade{To: v133}).Revision)
	require.NoError(t, err)
	c.rollOut()
	state := c.state()
	require.NoError(t, c.Store.Commit(t.Context(), state, rollout.Undo(state, old, "operator", "aborted", old.Time)))
	c.rollOut()
	assert.EqualValues(t, 1, c.changes(change.Rollback(0)).Revision.Reverts)
}

func TestARestoredSoakBeginsAgain(t *testing.T) {
	c := bootstrap(t, base+soak)
	c.changes(change.Upgrade{To: v133})
	c.rollOut()
	state := c.state()
	head := rollout.Successor(state, state.Head, "operator", "restore", state.Head.Time.AddDate(0, 0, 7))
	require.NoError(t, c.Store.ResetForRestore(t.Context(), state, head, nil))

	state = c.state()
	assert.Equal(t, records.Soak{Version: v133, Began: head.Time}, state.Baseline.Soak)
	assert.Equal(t, versions.Minor(32), state.Head.Settings(config.ComponentAPIServer).Emulate)
	assert.Equal(t, versions.Minor(32), state.MinorFloor)
	assert.NoError(t, rollout.CheckAbort(state))
}
