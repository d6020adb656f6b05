package etcd

import (
	"errors"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"

	"github.com/skeg-project/skeg/internal/model/records"
	"github.com/skeg-project/skeg/pkg/config"
)

func TestPlanUpload(t *testing.T) {
	now, none := time.Now(), time.Time{}
	ago := func(minutes time.Duration) time.Time { return now.Add(-minutes * time.Minute) }
	head := &records.Revision{Summary: records.Summary{Number: 2}}
	head.Config.Etcd.Snapshots.Every = config.Duration(time.Hour)
	uploaded := records.BackupStatus{Since: ago(100), Taken: ago(50)}
	failed := func(at time.Time, revision int64) records.BackupStatus {
		status := uploaded
		status.Failure = records.BackupFailure{At: at, Revision: revision, Error: "refused"}
		return status
	}
	idle, existing, fresh := uploadPlan{}, uploadPlan{upload: true}, uploadPlan{upload: true, save: true}
	for name, test := range map[string]struct {
		status records.BackupStatus
		latest time.Time
		want   uploadPlan
	}{
		"new settings are tried at once":             {records.BackupStatus{Since: ago(1)}, ago(30), fresh},
		"a restored cluster waits for its schedule":  {records.BackupStatus{Since: ago(1), Restored: true}, none, idle},
		"and then uploads":                           {records.BackupStatus{Since: ago(60), Restored: true}, ago(0), existing},
		"a snapshot is uploaded once":                {uploaded, ago(50), idle},
		"a successor skips its older snapshot":       {uploaded, ago(55), idle},
		"a successor sends its newer snapshot":       {uploaded, ago(20), existing},
		"a failure is not retried at once":           {failed(now, 2), ago(1), uploadPlan{wait: uploadRetry}},
		"unless the configuration has changed":       {failed(now, 1), ago(1), existing},
		"a retry sends the same snapshot":            {failed(ago(2), 2), ago(3), existing},
		"a retry by a node without one takes one":    {failed(ago(2), 2), ago(55), fresh},
		"a clock that was ahead holds nothing back":  {records.BackupStatus{Since: ago(100), Taken: ago(-9999)}, ago(1), existing},
		"and its snapshot is not uploaded endlessly": {records.BackupStatus{Since: ago(100), Taken: ago(-9999)}, ago(-9999), idle},
	} {
		assert.Equal(t, test.want, planUpload(test.status, head, test.latest, now), name)
	}
}

func TestAnUploadErrorHoldsNoCredential(t *testing.T) {
	t.Setenv("AWS_SESSION_TOKEN", "token-0123456789")
	text := describeUploadError(errors.New("unknown key KEY0123456789 with token-0123456789"), config.Upload{AccessKeyID: "KEY0123456789"})
	assert.Contains(t, text, "unknown key")
	assert.NotContains(t, text, "0123456789")
}
