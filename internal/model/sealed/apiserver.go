package sealed

import (
	"fmt"
	"path"
	"slices"
	"strings"

	"sigs.k8s.io/yaml"

	"github.com/skeg-project/skeg/pkg/config"
)

const (
	encryptionFlag = "encryption-provider-config"
	unreachable    = "the copy cannot reach that service"
)

// webhookPlugins are off in a copy. With them, a fail-closed webhook would refuse the proofs' writes both before and after a
// step, and the proofs would excuse that.
var webhookPlugins = []string{"MutatingAdmissionWebhook", "ValidatingAdmissionWebhook", "ImagePolicyWebhook"}

// blockingFlags make the API server depend on another service.
var blockingFlags = []string{
	"audit-webhook-config-file", "audit-webhook-mode", "authorization-webhook-config-file", "egress-selector-config-file",
	"etcd-servers-overrides", "service-account-signing-endpoint",
}

// idleFlags name a service without which the API server still works. They stay, so that it checks them.
var idleFlags = []string{"authentication-config", "authentication-token-webhook-config-file", "oidc-issuer-url", "tracing-config-file"}

// Prefix returns what the keys of Kubernetes' objects begin with.
func Prefix(c *config.Cluster) string {
	prefix := "/registry"
	if given := (section{Component: &c.APIServer.Component}).last("etcd-prefix"); given != "" {
		prefix = given
	}
	return strings.TrimSuffix(path.Join("/", prefix), "/") + "/"
}

func (r *Record) adaptAPIServer(s section) {
	if s.ExtraArgs == nil {
		s.ExtraArgs = map[string]config.Arg{}
	}
	const enable, disable = "enable-admission-plugins", "disable-admission-plugins"
	if s.remove(enable, "ImagePolicyWebhook") {
		r.Omissions.Add(CodeSetting, "ImagePolicyWebhook", unreachable)
	}
	s.remove(enable, webhookPlugins...)
	s.remove(disable, webhookPlugins...)
	s.ExtraArgs[disable] = config.Arg{strings.Join(append(s.list(disable), webhookPlugins...), ",")}
	s.remove("authorization-mode", "Webhook")

	for _, flag := range slices.Concat(blockingFlags, idleFlags) {
		if len(s.ExtraArgs[flag]) > 0 {
			r.Omissions.Add(CodeSetting, s.field(flag), unreachable)
		}
	}
	for _, flag := range blockingFlags {
		delete(s.ExtraArgs, flag)
	}
	s.editFile(encryptionFlag, r.replaceKMS)
	s.editFile("authorization-config", r.dropWebhookAuthorizers)
}

// mapping is a part of a file that the API server has a schema for, and skeg has not.
type mapping = map[string]any

// editFile edits the extra file that a flag names. A file that cannot be parsed stays as it is, for the API server to refuse.
func (s section) editFile(flag string, edit func(mapping) (changed bool)) {
	name := path.Clean(s.last(flag))
	var file mapping
	if yaml.Unmarshal([]byte(s.ExtraFiles[name]), &file) != nil || !edit(file) {
		return
	}
	text, _ := yaml.Marshal(file) // it has just been parsed
	s.ExtraFiles[name] = string(text)
}

func mappings(list any) (all []mapping) {
	items, _ := list.([]any)
	for _, item := range items {
		if m, ok := item.(mapping); ok {
			all = append(all, m)
		}
	}
	return all
}

// replaceKMS puts no encryption in the place of each KMS, without whose plugin the API server is never ready.
func (r *Record) replaceKMS(file mapping) (changed bool) {
	for _, entry := range mappings(file["resources"]) {
		for _, provider := range mappings(entry["providers"]) {
			if kms, ok := provider["kms"].(mapping); ok {
				r.Omissions.Add(CodeKMS, fmt.Sprint("KMS plugin ", kms["name"]), unreachable)
				delete(provider, "kms")
				provider["identity"], changed = mapping{}, true
			}
		}
	}
	return changed
}

func (r *Record) dropWebhookAuthorizers(file mapping) (changed bool) {
	var kept []mapping
	for _, authorizer := range mappings(file["authorizers"]) {
		if authorizer["type"] != "Webhook" {
			kept = append(kept, authorizer)
			continue
		}
		r.Omissions.Add(CodeSetting, fmt.Sprint("authorizer ", authorizer["name"]), unreachable)
		changed = true
	}
	if changed {
		file["authorizers"] = kept
	}
	return changed
}
