package change

import (
	"context"
	"fmt"
	"slices"

	"github.com/skeg-project/skeg/internal/cluster/preflight"
	"github.com/skeg-project/skeg/internal/cluster/rollout"
	"github.com/skeg-project/skeg/internal/model/component"
	"github.com/skeg-project/skeg/internal/model/records"
	"github.com/skeg-project/skeg/internal/pki/pki"
	"github.com/skeg-project/skeg/pkg/resources"
)

// Rotate begins a rotation from one set of keys to another.
type Rotate struct {
	Scope    pki.Scope
	Hold     bool
	From, To pki.PublicKeys
	// Uncrossed names the CAs of To that have no cross-certificate.
	Uncrossed []pki.Name
}

func (r Rotate) edit(_ context.Context, _ *Drafter, state *records.ClusterState, next *records.Revision) error {
	hold := r.Hold || slices.ContainsFunc(r.Uncrossed, func(name pki.Name) bool { return uncrossedEffects[name] != "" })
	next.Rotation = state.Head.Rotation.Begin(r.Scope, r.From, r.To, hold, next.Number, next.Time)
	next.Note = rollout.DescribeRotation(resources.Rotation{Scope: string(r.Scope), Phase: string(next.Rotation.Phase)})
	return nil
}

// uncrossedEffects says what the operator has to do if a CA has no cross-certificate. Only skeg's components use etcd's CA.
var uncrossedEffects = map[pki.Name]string{
	pki.CA:           "restart the pods that call the API, kube-proxy and CoreDNS too, and replace every kubeconfig; the API servers keep their old certificates until then",
	pki.FrontProxyCA: "restart any aggregated API server that reads its CAs only once, since it refuses the API servers by then",
}

func describeUncrossed(edit Edit) (warnings []string) {
	rotate, _ := edit.(Rotate)
	for _, name := range rotate.Uncrossed {
		if effect := uncrossedEffects[name]; effect != "" {
			warnings = append(warnings, fmt.Sprintf("the present %s.crt has a path length of zero, and cannot certify the next one, so the rotation holds before "+
				"it retires the old keys: at the hold, %s", name, effect))
		}
	}
	return warnings
}

// checkDuringRotation refuses an upgrade, and a rewrite. A failure of either could not be told from one of the rotation, and each
// upgrade has its own point of no return.
func checkDuringRotation(state *records.ClusterState, next *records.Revision) error {
	var later string
	switch head := state.Head; {
	case !head.Rotation.Active():
		return nil
	case next.Config.Kubernetes.Version != head.Config.Kubernetes.Version:
		later = "change Kubernetes' version"
	case next.Etcd().Minor() != head.Etcd().Minor():
		later = "change etcd's minor"
	case next.Rewrite != head.Rewrite:
		later = "rewrite the stored objects"
	case head.Rotation.Replaces(pki.ScopeEncryptionKey) && ownsEncryption(next) != ownsEncryption(head):
		later = "add or remove " + preflight.EncryptionFlag // Secrets are under two of skeg's keys meanwhile
	default:
		return nil
	}
	return refuse("a rotation of %s is under way, and nothing was changed; %s once it has ended", state.Head.Rotation.Scope, later)
}

func ownsEncryption(revision *records.Revision) bool {
	_, own := revision.Config.APIServer.ExtraArgs[preflight.EncryptionFlag]
	return own
}

// describeBackups says who can get the keys of a rotation that begins with next. A thief may have set these fields.
func describeBackups(next *records.Revision) (warnings []string) {
	if next.Rotation == nil || next.Rotation.Began != next.Number {
		return nil
	}
	snapshots := next.Config.Etcd.Snapshots
	if len(snapshots.EncryptTo.Items()) > 0 {
		warnings = append(warnings, "the recipients in etcd.snapshots.encryptTo can read the new keys in every later backup; make sure that their identities are safe")
	} else if snapshots.Upload.URL != "" {
		warnings = append(warnings, "the new keys are uploaded unencrypted with every later backup; make sure that nobody else can read etcd.snapshots.upload")
	}
	return warnings
}

// keyFlags lists the flags with which an operator gives components other keys than skeg's.
var keyFlags = map[pki.Scope][]string{
	pki.ScopeCA: {
		"client-ca-file", "requestheader-client-ca-file", "root-ca-file", "kubelet-certificate-authority", "tls-cert-file",
		"cluster-signing-cert-file", "kubelet-client-certificate", "proxy-client-cert-file",
		"etcd-cafile", "etcd-certfile", "trusted-ca-file", "cert-file", "peer-trusted-ca-file", "peer-cert-file",
	},
	pki.ScopeServiceAccountKey: {
		"service-account-key-file", "service-account-signing-key-file", "service-account-signing-endpoint", "service-account-private-key-file",
	},
	pki.ScopeEncryptionKey: {preflight.EncryptionFlag},
}

// ownKeys warns of each of the operator's flags that a rotation which begins with next leaves alone.
func ownKeys(next *records.Revision) (warnings []string) {
	if next.Rotation == nil || next.Rotation.Began != next.Number {
		return nil
	}
	for _, name := range component.All {
		for _, scope := range pki.Scopes {
			for _, flag := range keyFlags[scope] {
				if _, set := next.Config.Component(name).ExtraArgs[flag]; set && next.Rotation.Replaces(scope) {
					warnings = append(warnings, fmt.Sprintf("%s has your own --%s; the rotation leaves that flag and your keys alone", name, flag))
				}
			}
		}
	}
	return warnings
}
