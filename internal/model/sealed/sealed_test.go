package sealed_test

import (
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/skeg-project/skeg/internal/model/configdoc"
	"github.com/skeg-project/skeg/internal/model/sealed"
	"github.com/skeg-project/skeg/pkg/config"
)

func parse(t *testing.T, settings string) *config.Cluster {
	cluster, err := configdoc.ParseCluster(configdoc.Source{Name: "test", Text: []byte(
		"apiVersion: skeg.dev/v1\nkind: Cluster\nname: prod\nendpoint: https://192.0.2.10:6443\n" + settings)})
	require.NoError(t, err)
	return cluster
}

func names(record sealed.Record) (all []string) {
	for _, omission := range record.Omissions {
		all = append(all, omission.Name)
	}
	return all
}

const demanding = `
vip: {address: 192.0.2.10}
etcd: {snapshots: {upload: {url: "file:///mnt/backup", unencrypted: true}}}
pools: [{name: canary, soak: 1h}]
rollout:
  soak: 6h
  windows: [{from: "02:00", to: "03:00"}]
  checks: [{name: storage, objects: {apiVersion: v1, kind: Pod}}]
apiServer:
  extraArgs:
    enable-admission-plugins: AlwaysPullImages,ValidatingAdmissionWebhook
    disable-admission-plugins: DefaultStorageClass
    egress-selector-config-file: egress.yaml
    oidc-issuer-url: https://login.example.com
    encryption-provider-config: keys.yaml
    authorization-config: authorizers.yaml
  extraFiles:
    keys.yaml: "resources: [{resources: [secrets], providers: [kms: {name: vault}, secretbox: {keys: [{name: old, secret: c2VjcmV0}]}]}]"
    authorizers.yaml: "authorizers: [{type: Webhook, name: policy}, {type: RBAC, name: rbac}]"
`

func TestWhatWouldHoldUpACopyIsSetAsideAndNamed(t *testing.T) {
	original := parse(t, demanding)
	adapted, record := *original, sealed.Record{}
	record.Adapt(&adapted)
	assert.ElementsMatch(t, []string{
		"vip", "pools", "proxy", "etcd.snapshots.upload", "rollout.windows", "rollout.soak", "check storage", "KMS plugin vault", "authorizer policy",
		"apiServer.extraArgs.egress-selector-config-file", "apiServer.extraArgs.oidc-issuer-url",
	}, names(record))
	for _, field := range []any{adapted.VIP, adapted.Pools, adapted.Rollout.Windows, adapted.Rollout.Soak, adapted.Rollout.Checks, adapted.Etcd.Snapshots.Every, adapted.Etcd.Snapshots.Upload} {
		assert.Zero(t, field)
	}
	assert.Equal(t, map[string]config.Arg{
		"enable-admission-plugins":   {"AlwaysPullImages"},
		"disable-admission-plugins":  {"DefaultStorageClass,MutatingAdmissionWebhook,ValidatingAdmissionWebhook,ImagePolicyWebhook"},
		"oidc-issuer-url":            {"https://login.example.com"},
		"encryption-provider-config": {"keys.yaml"},
		"authorization-config":       {"authorizers.yaml"},
	}, adapted.APIServer.ExtraArgs)
	assert.YAMLEq(t, "resources: [{resources: [secrets], providers: [identity: {}, secretbox: {keys: [{name: old, secret: c2VjcmV0}]}]}]", adapted.APIServer.ExtraFiles["keys.yaml"])
	assert.YAMLEq(t, "authorizers: [{type: RBAC, name: rbac}]", adapted.APIServer.ExtraFiles["authorizers.yaml"])
	assert.Equal(t, parse(t, demanding), original, "the original shares its maps")

	again := adapted
	record.Adapt(&again)
	assert.Equal(t, adapted, again, "an upgrade adapts what has been adapted, and that must restart nothing")
}

func TestOnlyAFileThatTheClusterAlreadyNamesIsSetAside(t *testing.T) {
	const flags = "audit-log-path: /var/log/audit.log, audit-policy-file: /etc/audit.yaml, oidc-ca-file: /etc/supplied.crt"
	var record sealed.Record
	require.NoError(t, record.FindMissingFiles(parse(t, "apiServer: {extraArgs: {"+flags+"}}"), func(path string) bool { return path == "/etc/supplied.crt" }))
	changed := parse(t, "apiServer: {extraArgs: {"+flags+", token-auth-file: /etc/typo.csv}}")
	record.Adapt(changed)
	assert.Equal(t, []string{"proxy", "apiServer.extraArgs.audit-policy-file"}, names(record))
	assert.NotContains(t, changed.APIServer.ExtraArgs, "audit-policy-file")
	for _, kept := range []string{"audit-log-path", "oidc-ca-file", "token-auth-file"} {
		assert.Contains(t, changed.APIServer.ExtraArgs, kept)
	}

	keysOnNodes := parse(t, "apiServer: {extraArgs: {encryption-provider-config: /etc/keys.yaml}}")
	assert.ErrorContains(t, record.FindMissingFiles(keysOnNodes, func(string) bool { return false }), "--node-file")
}
