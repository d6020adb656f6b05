package change

import (
	"context"
	"fmt"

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
}

func (r Rotate) edit(_ context.Context, _ *Drafter, state *records.ClusterState, next *records.Revision) error {
	next.Rotation = state.Head.Rotation.Begin(r.Scope, r.From, r.To, r.Hold, next.Number, next.Time)
	next.Note = rollout.DescribeRotation(resources.Rotation{Scope: string(r.Scope), Phase: string(next.Rotation.Phase)})
	return nil
}

// checkDuringRotation refuses a change of version. A failure of an upgrade could not be told from one of the rotation, and each has
// its own point of no return.
func checkDuringRotation(state *records.ClusterState, next *records.Revision) error {
	if r := state.Head.Rotation; r.Active() && next.Config.Kubernetes.Version != state.Head.Config.Kubernetes.Version {
		return refuse("a rotation of %s is under way, and nothing was changed; change Kubernetes' version once it has ended", r.Scope)
	}
	return nil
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
