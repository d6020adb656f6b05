package store

import (
	"fmt"
	"testing"

	"github.com/skeg-project/skeg/internal/model/records"
	"github.com/skeg-project/skeg/internal/model/versions"
	"github.com/skeg-project/skeg/internal/pki/credential"
	"github.com/skeg-project/skeg/internal/testing/golden"
	"github.com/skeg-project/skeg/pkg/config"
	"github.com/skeg-project/skeg/pkg/resources"
)

func TestReleasedFormatsAreUnchanged(t *testing.T) {
	var facts golden.Facts
	golden.Record[records.Revision](&facts, "log")
	golden.Record[historyEntry](&facts, "history")
	golden.Record[catalogEntry](&facts, "catalog")
	golden.Record[records.Baseline](&facts, "baseline")
	golden.Record[versions.Minor](&facts, "floor")
	golden.Record[records.Member](&facts, "members")
	golden.Record[records.Report](&facts, "reports")
	golden.Record[records.Grant](&facts, "grants")
	golden.Record[records.NodeUpdate](&facts, "visits")
	golden.Record[records.NodeStep](&facts, "steps")
	golden.Record[resources.RolloutSpec](&facts, "rollouts")
	golden.Record[resources.ManifestStatusSpec](&facts, "status")
	golden.Record[records.BackupStatus](&facts, "backup")
	golden.Record[records.Rewrites](&facts, "rewrites")
	golden.Record[records.Token](&facts, "tokens")
	golden.Record[credential.Credential](&facts, "credentials")

	for _, key := range []string{
		baselineKey, floorKey, memberPrefix, removedPrefix, revokedPrefix, onlinePrefix, reportPrefix, grantPrefix, nodeUpdatePrefix, rolloutPrefix, lockPrefix,
		statusPrefix, historyPrefix, requestPrefix, catalogPrefix, inventoryPrefix, tokenPrefix, credentialPrefix, vacatedPrefix,
		nodeStepPrefix, decidedKey, etcdFloorKey, rewritesKey, numbered(logPrefix, 7), chunkKey("sha256:abc", 1),
	} {
		facts.Value("key", key)
	}
	for _, lock := range []records.Lock{records.LockLeader, records.LockManifests, records.LockMaintenance, records.LockNodes, records.PresenceLock("n1"), records.ClaimLock(records.Slot{Node: "n1", Component: config.ComponentEtcd})} {
		facts.Value("lock", string(lock))
	}
	for i, stage := range []records.Stage{records.StageDraining, records.StageReplacing, records.StageVerifying, records.StageReleasing} {
		facts.Value(fmt.Sprint("stage ", i), string(stage))
	}
	facts.Value("key", backupKey)
	facts.Value("lock", string(records.LockBackups))
	facts.Value("provers", fmt.Sprint(records.ProverSelf, ",", records.ProverPeer))
	facts.Value("first byte", fmt.Sprint(valueFormat))
	facts.Check(t)
}
