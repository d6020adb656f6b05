package pki

import (
	"maps"
	"slices"
	"time"

	"github.com/skeg-project/skeg/pkg/config"
)

// Scope says which keys a rotation replaces.
type Scope string

// The scopes.
const (
	ScopeAll Scope = "all"
	// ScopeCA is the four CAs, and the key of every certificate on a control-plane node.
	ScopeCA                Scope = "ca"
	ScopeServiceAccountKey Scope = "service-account-key"
	// ScopeEncryptionKey is the key for Secrets and the key of skeg's store.
	ScopeEncryptionKey Scope = "encryption-key"
)

// Scopes lists the scopes.
var Scopes = []Scope{ScopeAll, ScopeCA, ScopeServiceAccountKey, ScopeEncryptionKey}

// Covers reports whether s includes any of the other scopes.
func (s Scope) Covers(others ...Scope) bool { return s == ScopeAll || slices.Contains(others, s) }

// String names the keys for people.
func (s Scope) String() string {
	switch s {
	case ScopeAll:
		return "all keys"
	case ScopeCA:
		return "the CAs"
	case ScopeServiceAccountKey:
		return "the service account key"
	case ScopeEncryptionKey:
		return "the encryption keys"
	default:
		return string(s)
	}
}

// Phase is how far a rotation has come.
type Phase string

// The phases, in order.
const (
	// PhaseTrust trusts both sets of keys. The set From signs and encrypts.
	PhaseTrust Phase = "Trust"
	// PhaseSign trusts both sets. The set To signs and encrypts.
	PhaseSign Phase = "Sign"
	// PhaseRetire drops the set From. Components trust it until they have restarted.
	PhaseRetire Phase = "Retire"
	PhaseDone   Phase = "Done"
)

// Rotation is a cluster's newest rotation of keys, which may have ended long ago. It holds nothing secret, and is immutable.
// A nil Rotation stands for a cluster that still has its first keys.
type Rotation struct {
	Scope Scope `json:"scope"`
	Phase Phase `json:"phase"`
	// Hold asks for a stop before PhaseRetire.
	Hold bool `json:"hold,omitempty"`
	// Aborted means that From and To have been swapped, so the rotation leads back to the keys that it began with.
	Aborted bool `json:"aborted,omitempty"`
	// Began and BeganAt are the rotation's first revision and its time. Since is the first revision of this phase.
	Began   int64      `json:"began"`
	BeganAt time.Time  `json:"beganAt"`
	Since   int64      `json:"since"`
	From    PublicKeys `json:"from"`
	To      PublicKeys `json:"to"`
	// FormerKeyType is set if a change of serviceAccounts.keyType began the rotation. An abort puts it back in that field.
	FormerKeyType config.KeyType `json:"formerKeyType,omitempty"`
	// Reloads has the last reload that any rotation has asked of each component. Before has those from before this rotation.
	Reloads map[config.ComponentName]Reload `json:"reloads,omitempty"`
	Before  map[config.ComponentName]Reload `json:"before,omitempty"`
}

// PublicKeys names a set of keys, and has the certificates of its CAs.
type PublicKeys struct {
	ID  string          `json:"id"`
	CAs map[Name]string `json:"cas"`
	// SecretsKeyName is as in Roots.
	SecretsKeyName string `json:"secretsKeyName,omitempty"`
}

// Reload makes a component restart, to read keys that it reads only when it starts.
type Reload struct {
	Revision int64 `json:"revision"`
	// Staged makes the component read the [StagedDir].
	Staged bool `json:"staged,omitempty"`
}

// reloads lists the components that restart in each phase, and the scopes for which they do.
//
// Every API server restarts in PhaseSign. It checks a connection's client certificate at each request, so the connections with old
// certificates must be gone before retirement. Kubelets need no restart in PhaseTrust, because of the cross-certificates.
var reloads = map[Phase]map[config.ComponentName][]Scope{
	PhaseTrust: {
		config.ComponentEtcd:              {ScopeCA},
		config.ComponentAPIServer:         Scopes,
		config.ComponentControllerManager: {ScopeCA},
		config.ComponentScheduler:         {ScopeCA},
	},
	PhaseSign: {
		config.ComponentAPIServer:         Scopes,
		config.ComponentControllerManager: {ScopeServiceAccountKey},
		config.ComponentKubelet:           {ScopeCA, ScopeServiceAccountKey},
	},
	PhaseRetire: {
		config.ComponentEtcd:              {ScopeCA},
		config.ComponentAPIServer:         Scopes,
		config.ComponentControllerManager: {ScopeCA},
		config.ComponentScheduler:         {ScopeCA},
		config.ComponentKubelet:           {ScopeCA},
	},
}

// Begin returns the first phase of the rotation that follows r.
func (r *Rotation) Begin(scope Scope, from, to PublicKeys, hold bool, revision int64, now time.Time) *Rotation {
	next := Rotation{Scope: scope, Hold: hold, Began: revision, BeganAt: now, From: from, To: to}
	if r != nil {
		next.Reloads, next.Before = r.Reloads, r.Reloads
	}
	return next.enter(PhaseTrust, revision)
}

// Next returns the following phase of an active rotation.
func (r *Rotation) Next(revision int64) *Rotation {
	return r.enter(map[Phase]Phase{PhaseTrust: PhaseSign, PhaseSign: PhaseRetire, PhaseRetire: PhaseDone}[r.Phase], revision)
}

// Abortable reports whether the rotation can turn back.
func (r *Rotation) Abortable() bool { return r.TrustsBoth() && !r.Aborted }

// Abort returns the first phase of the way back. The rotation must be Abortable.
func (r *Rotation) Abort(revision int64) *Rotation {
	back := *r
	back.From, back.To, back.Aborted, back.Hold = r.To, r.From, true, false
	if r.Phase == PhaseSign {
		return back.enter(PhaseSign, revision)
	}
	// No component has used the new keys, so only those that have restarted must do so again.
	back.Phase, back.Since, back.Reloads = PhaseRetire, revision, r.Before
	return &back
}

func (r *Rotation) enter(phase Phase, revision int64) *Rotation {
	next := *r
	next.Phase, next.Since, next.Reloads = phase, revision, map[config.ComponentName]Reload{}
	maps.Copy(next.Reloads, r.Reloads)
	for name, scopes := range reloads[phase] {
		if r.Scope.Covers(scopes...) {
			next.Reloads[name] = Reload{Revision: revision, Staged: next.Replaces(ScopeCA) && next.TrustsBoth()}
		}
	}
	return &next
}

// Active reports whether the rotation has phases left.
func (r *Rotation) Active() bool { return r != nil && r.Phase != PhaseDone }

// TrustsBoth reports whether both sets of keys are trusted.
func (r *Rotation) TrustsBoth() bool {
	return r != nil && (r.Phase == PhaseTrust || r.Phase == PhaseSign)
}

// Replaces reports whether the rotation is active, and covers any of the scopes.
func (r *Rotation) Replaces(scopes ...Scope) bool { return r.Active() && r.Scope.Covers(scopes...) }

// SecretsKeyName returns the name of the key that encrypts Secrets, in skeg's encryption configuration.
func (r *Rotation) SecretsKeyName() string {
	return Roots{SecretsKeyName: r.setsInUse()[0].SecretsKeyName}.secretsKeyName()
}

// ReloadOf returns the last reload that has been asked of a component, which is zero if there has been none.
func (r *Rotation) ReloadOf(name config.ComponentName) Reload {
	if r == nil {
		return Reload{}
	}
	return r.Reloads[name]
}

// ForWorkers returns the rotation without the CAs that workers do not need.
func (r *Rotation) ForWorkers() *Rotation {
	if r == nil {
		return nil
	}
	reduced := *r
	for _, keys := range []*PublicKeys{&reduced.From, &reduced.To} {
		keys.CAs = map[Name]string{CA: keys.CAs[CA], SkegCA: keys.CAs[SkegCA]}
	}
	return &reduced
}
