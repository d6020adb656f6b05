package server

import (
	"context"
	"encoding/json"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/metadata"
	"google.golang.org/grpc/status"

	skegv1 "github.com/skeg-project/skeg/api/skeg/v1"
	"github.com/skeg-project/skeg/internal/model/records"
	"github.com/skeg-project/skeg/internal/pki/credential"
	"github.com/skeg-project/skeg/pkg/config"
)

func TestABackupJobGetsNoByteWithoutRecipients(t *testing.T) {
	c, ctx := startCluster(t), testContext(t)
	stream, err := c.n1.api(c.as(credential.Backup)).EncryptedSnapshot(ctx, &skegv1.EncryptedSnapshotRequest{})
	require.NoError(t, err)
	_, err = stream.Recv()
	assert.Equal(t, codes.FailedPrecondition, status.Code(err))
	assert.ErrorContains(t, err, "etcd.snapshots.encryptTo")
}

func TestOnlyANewCredentialRedirectsBackupsWhileTheCAsAreReplaced(t *testing.T) {
	c, ctx := startCluster(t), testContext(t)
	c.readyToRotate()
	lasting := c.beginRotation()
	for _, snapshots := range []string{
		"{upload: {url: 'file:///backups', unencrypted: true}}",
		"{upload: {url: null, unencrypted: null}, encryptTo: [age1ql3z7hjy54pw3hyww5ayyfg7zqgvc7w3j2elw8zmrj2kg5sfn9aqmcac8p]}",
	} {
		request := &skegv1.ChangeRequest{SkipPreflight: true, Change: &skegv1.ChangeRequest_Patch{
			Patch: &skegv1.Document{Text: []byte("etcd: {snapshots: " + snapshots + "}")},
		}}
		_, err := c.n1.api(c.as(credential.Admin)).Change(ctx, request)
		assert.ErrorContains(t, err, "only a credential from the new CA")
		_, err = c.n1.api(lasting).Change(ctx, request)
		assert.NoError(t, err)
	}
}

// An older daemon refuses a forwarded role that it does not know. So this role, unlike the planner's, must not pass for another.
func TestABackupJobIsForwardedUnderItsOwnRole(t *testing.T) {
	ctx := context.WithValue(t.Context(), callKey{}, &call{caller: caller{credential: credential.Credential{Role: credential.Backup}}})
	header, _ := metadata.FromOutgoingContext(withCallerMetadata(ctx))
	var claim forwarded
	require.NoError(t, json.Unmarshal([]byte(header.Get(callerMetadata)[0]), &claim))
	assert.Equal(t, credential.Role("backup"), claim.Credential.Role)
}

func TestHealthWarnsOfUploadsThatFailOrHaveStopped(t *testing.T) {
	now, state := time.Now(), records.NewClusterState()
	settings := config.Snapshots{Every: config.Duration(time.Hour), Upload: config.Upload{URL: "file:///a"}}
	state.Head = &records.Revision{Config: config.Cluster{Etcd: config.Etcd{Snapshots: settings}}}
	for want, uploads := range map[string]records.BackupStatus{
		"":                                   {Taken: now.Add(-119 * time.Minute)},
		"the newest uploaded snapshot":       {Taken: now.Add(-121 * time.Minute)},
		"no snapshot has been uploaded":      {Since: now.Add(-121 * time.Minute)},
		"the last upload failed: (withheld)": {Taken: now, Failure: records.BackupFailure{Error: canary}},
		"found no room":                      {Taken: now, Failure: records.BackupFailure{Error: canary, Full: true}},
		"could not be deleted: (withheld)":   {Taken: now, PruneError: canary},
	} {
		uploads.Target = records.BackupTarget(settings)
		state.Backup = uploads
		var w warnings
		w.backups(state, now, func(string) string { return "(withheld)" })
		if want == "" {
			assert.Empty(t, w)
		} else if assert.Len(t, w, 1, want) {
			assert.Contains(t, w[0].GetMessage(), want)
			assert.NotContains(t, w[0].GetMessage(), canary)
		}
	}
}
