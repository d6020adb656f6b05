package pki

import (
	"crypto/x509"
	"errors"
	"fmt"
	"reflect"
	"slices"
	"strings"
	"time"
)

// KeySet is a whole set of root keys. Two sets share the keys that the rotation between them leaves alone.
type KeySet struct {
	// ID is empty for a cluster's first set.
	ID    string `json:"id"`
	Roots Roots  `json:"roots"`
	// Scope says which of its keys were new when the set was made.
	Scope Scope `json:"scope,omitempty"`
	// ProposedAt is the revision that was the newest when the set was made. Only the next revision can begin a rotation to it.
	ProposedAt int64 `json:"proposedAt,omitempty"`
}

// Public returns the part of the set that a revision carries.
func (s KeySet) Public() PublicKeys {
	public := PublicKeys{ID: s.ID, CAs: map[Name]string{}, SecretsKeyName: s.Roots.SecretsKeyName}
	for _, ca := range s.Roots.authorities() {
		public.CAs[ca.name] = ca.pair.Cert
	}
	return public
}

// Keyring is the keys that a node has on its disk. It is immutable.
type Keyring struct {
	// Rotation is the phase that the node is in, which it took from Revision.
	Revision int64     `json:"revision,omitempty"`
	Rotation *Rotation `json:"rotation,omitempty"`
	Sets     []KeySet  `json:"sets"`
	// Worker is set if Sets holds no private key. The rotation then supplies all that the node needs.
	Worker bool `json:"worker,omitempty"`
}

// FirstKeyring returns the keyring of a cluster that has never rotated its keys.
func FirstKeyring(roots Roots) Keyring {
	return Keyring{Sets: []KeySet{{Roots: roots}}, Worker: roots.API.Key == ""}
}

// Set returns the set with an ID.
func (k Keyring) Set(id string) (KeySet, bool) {
	if n := slices.IndexFunc(k.Sets, func(s KeySet) bool { return s.ID == id }); n >= 0 {
		return k.Sets[n], true
	}
	return KeySet{}, false
}

// At returns the keyring for a revision and its rotation. That keyring lacks the sets which neither this revision nor a later one
// can use. An older revision changes nothing, so keys never move backwards.
func (k Keyring) At(revision int64, rotation *Rotation) Keyring {
	if revision < k.Revision {
		return k
	}
	if rotation != nil && !reflect.DeepEqual(rotation, k.Rotation) {
		k.Revision, k.Rotation = revision, rotation
	}
	used := k.Rotation.setsInUse()
	k.Sets = slices.DeleteFunc(slices.Clone(k.Sets), func(s KeySet) bool {
		return s.ProposedAt < revision && !slices.ContainsFunc(used, func(p PublicKeys) bool { return p.ID == s.ID })
	})
	return k
}

// setsInUse returns the set that signs, and then the other set that is trusted, if there is one.
func (r *Rotation) setsInUse() []PublicKeys {
	switch {
	case r == nil:
		return []PublicKeys{{}}
	case r.Phase == PhaseTrust:
		return []PublicKeys{r.From, r.To}
	case r.Phase == PhaseSign:
		return []PublicKeys{r.To, r.From}
	default:
		return []PublicKeys{r.To}
	}
}

// Keys returns what signs and what is trusted. It fails if the keyring lacks a set that its phase needs.
func (k Keyring) Keys() (Keys, error) {
	keys := Keys{Rotation: k.Rotation}
	for _, public := range k.Rotation.setsInUse() {
		set, found := k.Set(public.ID)
		if k.Worker && k.Rotation != nil {
			set = KeySet{ID: public.ID, Roots: Roots{Kubernetes: KeyPair{Cert: public.CAs[CA]}, API: KeyPair{Cert: public.CAs[SkegCA]}}}
		} else if !found {
			return Keys{}, fmt.Errorf("this node was never given the keys %q; run `skegctl rollout abort`, or remove the node and join it again", public.ID)
		}
		keys.Sets = append(keys.Sets, set)
	}
	return keys, nil
}

// Keys are the keys that are in force on a node. They leave out a set that has only been proposed.
type Keys struct {
	Rotation *Rotation
	// Sets has the set that signs and encrypts, and then any other set that is trusted.
	Sets []KeySet
}

// FirstKeys returns the keys of a cluster that has never rotated them.
func FirstKeys(roots Roots) Keys { return Keys{Sets: []KeySet{{Roots: roots}}} }

// Signing returns the keys with which components sign and encrypt.
func (k Keys) Signing() Roots { return k.Sets[0].Roots }

// Lasting returns the keys that outlast the rotation. They sign people's credentials and the certificates of skeg's API from the first
// phase on. The cross-certificates make those valid for anyone who trusts only the earlier CAs, even after an abort.
func (k Keys) Lasting() Roots {
	if k.Rotation != nil && k.Rotation.Phase == PhaseTrust {
		return k.Sets[1].Roots
	}
	return k.Signing()
}

// Bundle returns the trusted certificates of a CA, as PEM. The one that signs comes first.
func (k Keys) Bundle(ca Name) string {
	var certificates []string
	for _, set := range k.Sets {
		certificates = append(certificates, set.Roots.Authority(ca).Cert)
	}
	return strings.Join(slices.Compact(certificates), "")
}

// Pool returns a pool that trusts the Bundle.
func (k Keys) Pool(ca Name) *x509.CertPool {
	pool := x509.NewCertPool()
	pool.AppendCertsFromPEM([]byte(k.Bundle(ca)))
	return pool
}

// StoreKeys returns the key that seals the store's values, and the other keys that open them.
func (k Keys) StoreKeys() (seal []byte, others [][]byte) {
	for _, set := range k.Sets[1:] {
		others = append(others, set.Roots.StoreKey)
	}
	return k.Signing().StoreKey, others
}

// Keyring returns a keyring with only these keys, for another control-plane node or another epoch.
func (k Keys) Keyring() Keyring { return Keyring{Rotation: k.Rotation, Sets: k.Sets} }

// Validate reports every part of a control-plane node's keys that is missing or damaged.
func (k Keys) Validate() (err error) {
	for _, set := range k.Sets {
		err = errors.Join(err, set.Roots.Validate())
	}
	return err
}

// Retired reports whether a certificate of skeg's API that was issued at a time is older than every CA that is trusted.
func (k Keys) Retired(issued time.Time) bool {
	return !slices.ContainsFunc(k.Sets, func(set KeySet) bool {
		ca, err := set.Roots.API.Certificate()
		return err != nil || len(set.Roots.Cross[SkegCA]) == 0 || !issued.Before(ca.NotBefore.Add(caBackdate))
	})
}
