package configdoc_test

import (
	"fmt"
	"strings"
	"testing"

	"filippo.io/age"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/skeg-project/skeg/internal/model/configdoc"
	"github.com/skeg-project/skeg/pkg/config"
)

const recipient = "age1ql3z7hjy54pw3hyww5ayyfg7zqgvc7w3j2elw8zmrj2kg5sfn9aqmcac8p"

func withUpload(fields string) configdoc.Source {
	return doc(head + "etcd: {snapshots: {encryptTo: [" + recipient + "], upload: {" + fields + "}}}\n")
}

func TestBadBackupSettingsAreRefusedWithoutQuotingASecret(t *testing.T) {
	identity, err := age.GenerateX25519Identity()
	require.NoError(t, err)
	hybrid, err := age.GenerateHybridIdentity()
	require.NoError(t, err)
	check := func(src configdoc.Source, want string) {
		_, err := configdoc.ParseCluster(src)
		assertProblem(t, err, want)
		assert.NotContains(t, fmt.Sprint(err), canary)
		assert.NotContains(t, fmt.Sprint(err), identity.String()[16:40])
	}
	for snapshots, want := range map[string]string{
		"upload: {url: 's3://bucket'}":                                        "c.yaml:5: etcd.snapshots.upload: needs etcd.snapshots.encryptTo",
		"every: 0, upload: {url: 's3://bucket', unencrypted: true}":           "nothing to send",
		"encryptTo: [" + identity.String() + "]":                              "encryptTo[0]: is an identity",
		"encryptTo: [" + recipient[:40] + "]":                                 "is not an age recipient",
		"encryptTo: [" + recipient + ", " + recipient + "]":                   "listed twice",
		"encryptTo: [" + recipient + ", " + hybrid.Recipient().String() + "]": "post-quantum",
	} {
		check(doc(head+"etcd: {snapshots: {"+snapshots+"}}"), want)
	}
	const s3 = "url: 's3://bucket', "
	for fields, want := range map[string]string{
		"keep: 3":                             "url: is required",
		"url: /mnt/backup":                    "must be s3://BUCKET/PREFIX or file:///DIRECTORY",
		"url: 'https://s3.example.com/a'":     "goes in endpoint",
		"url: 'file://mnt/backup'":            "three slashes",
		"url: 's3://a:" + canary + "@bucket'": "a bucket's name",
		"url: 'file:///a', region: a":         "region: applies only to an s3:// URL",
		s3 + "keep: 0":                        "must be at least 1",
		s3 + "unencrypted: true":              "contradicts encryptTo",
		s3 + "endpoint: s3.example.com":       "must be an https or http URL",
		s3 + "endpoint: 'https://a:" + canary + "@s3.example.com'": "only a host and a port",
		s3 + "ca: ca.pem":                                             "holds no PEM certificate",
		s3 + "secretAccessKey: " + canary:                             "needs both",
		s3 + "accessKeyID: a, secretAccessKey: 'b " + canary + "'":    "the key alone",
		s3 + "accessKeyID: a, secretAccessKey: [" + canary + "]":      "must be a single value",
		s3 + "accessKeyID: a, secretAccessKey: b, instanceRole: true": "contradicts accessKeyID",
	} {
		check(withUpload(fields), want)
	}
}

func TestS3KeysTakeReferencesAndAreMasked(t *testing.T) {
	referenced := withUpload("url: 's3://bucket/a', accessKeyID: {fromEnv: TOKEN}, secretAccessKey: {fromFile: token}")
	_, err := configdoc.ParseCluster(referenced.WithoutValues())
	require.NoError(t, err)
	stored := storedWith(t, string(referenced.Text), canary+"\n")
	cluster := parse(t, referenced.Replacing(stored))
	assert.Equal(t, config.Upload{URL: "s3://bucket/a", Keep: 30, AccessKeyID: canary, SecretAccessKey: canary}, cluster.Etcd.Snapshots.Upload)
	assert.NotContains(t, fmt.Sprint(configdoc.MaskCluster(*cluster)), canary)
	assert.Contains(t, configdoc.DiffDocuments(stored, holding(referenced, "rotated")), "(hidden, changed)")

	literal := withUpload("url: 's3://bucket/a', accessKeyID: " + canary + ", secretAccessKey: " + canary)
	masked := string(configdoc.Mask(literal.Text))
	assert.Contains(t, masked, "s3://bucket/a")
	assert.NotContains(t, masked, canary)
	diff := configdoc.Diff(literal.Text, []byte(strings.ReplaceAll(string(literal.Text), canary, canary+"2")))
	assert.Contains(t, diff, "(hidden, changed)")
	assert.NotContains(t, diff, canary)
}
