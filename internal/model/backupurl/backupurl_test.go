package backupurl_test

import (
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/skeg-project/skeg/internal/model/backupurl"
)

func TestParse(t *testing.T) {
	for text, want := range map[string]backupurl.URL{
		"dir/a b%20#.tar":      {Scheme: backupurl.File, Path: "dir/a b%20#.tar"},
		`C:\backups`:           {Scheme: backupurl.File, Path: `C:\backups`},
		"file:///mnt/a%20b":    {Scheme: backupurl.File, Path: "/mnt/a b"},
		"s3://bucket":          {Scheme: backupurl.S3, Bucket: "bucket"},
		"s3://bucket/a b/%20/": {Scheme: backupurl.S3, Bucket: "bucket", Path: "a b/%20/"},
	} {
		got, err := backupurl.Parse(text)
		require.NoError(t, err, text)
		assert.Equal(t, want, got, text)
	}
}

func TestNoMessageHoldsAURLsSecret(t *testing.T) {
	for _, text := range []string{
		"file://secret/backup", "file:///a?secret", "file://", "s3://", "s3://key:secret@bucket/a", "s3://bucket//secret", "s3://bucket/../secret",
		"s3://bucket/a?secret", "s3://secret.example.com:9000/a", "http://secret/a", "https://%secret",
	} {
		_, err := backupurl.Parse(text)
		require.Error(t, err, text)
		assert.NotContains(t, err.Error(), "secret")
	}
	signed, err := backupurl.Parse("https://user:secret@example.com/a.age?signature=secret")
	require.NoError(t, err)
	assert.Equal(t, "https://example.com/a.age", signed.String())
}
