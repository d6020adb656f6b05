package recovery

import (
	"bytes"
	"fmt"
	"slices"
	"time"

	"github.com/skeg-project/skeg/internal/etcd/snapshot"
	"github.com/skeg-project/skeg/internal/pki/pki"
)

// keyChange has the keys that were in force when a snapshot was taken, and those of the new epoch.
type keyChange struct {
	taken, restored pki.Keys
}

// chooseKeys picks the keys of the new epoch. A cluster that restores its own snapshot keeps its present keys, because the snapshot's
// may have been retired after a theft. In any case etcd gets a new CA, which shuts out the members from before.
func (o Options) chooseKeys(info snapshot.Info) (k keyChange, err error) {
	if k.taken, err = info.Keys(); err != nil {
		return k, err
	}
	if k.restored = k.taken; o.Seed != nil {
		ring, err := o.Dir.Keyring(*o.Seed)
		if err != nil {
			return k, err
		}
		present, err := ring.Keys()
		if err != nil {
			return k, err
		}
		if o.Seed.ClusterID == info.ClusterID {
			k.restored = newer(ring, present, k.taken.Rotation)
		} else {
			k.restored = takenOver(k.taken, present)
		}
	}
	if o.copy != nil && k.restored.Rotation.Active() {
		k.restored = settled(k.restored)
	}
	fresh, err := k.restored.Signing().WithNewEtcdCA(time.Now())
	k.restored = withAuthorityOf(k.restored, fresh, pki.EtcdCA)
	return k, err
}

// newer returns the present keys, unless the snapshot shows that the node has missed a phase. It uses only the node's own sets, so
// a snapshot of a copy that has rotated by itself cannot replace them.
func newer(ring pki.Keyring, present pki.Keys, taken *pki.Rotation) pki.Keys {
	if taken != nil && (present.Rotation == nil || present.Rotation.Since < taken.Since) {
		if later, err := ring.At(taken.Since, taken).Keys(); err == nil {
			return later
		}
	}
	return present
}

// settled ends a rotation at the keys that sign. A sealed copy would otherwise go on restarting, and refuse an upgrade.
func settled(keys pki.Keys) pki.Keys {
	return pki.Keys{Rotation: &pki.Rotation{Scope: keys.Rotation.Scope, Phase: pki.PhaseDone, To: keys.Sets[0].Public()}, Sets: keys.Sets[:1]}
}

// takenOver returns another cluster's keys with this cluster's CA for the API, so that operators and nodes can still reach the node.
func takenOver(other, present pki.Keys) pki.Keys {
	// Workers learn the CAs from the revision, so it names them if either side has ever rotated.
	if other.Rotation == nil && present.Rotation != nil {
		other.Rotation = &pki.Rotation{Scope: present.Rotation.Scope, Phase: pki.PhaseDone}
	}
	return withAuthorityOf(other, present.Lasting(), pki.SkegCA)
}

// withAuthorityOf returns a copy of keys in which every set has one of the CAs of roots.
func withAuthorityOf(keys pki.Keys, roots pki.Roots, name pki.Name) pki.Keys {
	keys.Sets = slices.Clone(keys.Sets)
	for n, set := range keys.Sets {
		keys.Sets[n].Roots = set.Roots.WithAuthorityOf(roots, name)
	}
	if keys.Rotation == nil {
		return keys
	}
	keys.Rotation = new(*keys.Rotation)
	for _, public := range []*pki.PublicKeys{&keys.Rotation.From, &keys.Rotation.To} {
		if set, found := keys.Keyring().Set(public.ID); found {
			*public = set.Public()
		}
	}
	return keys
}

// rotationFrom returns the rotation for the new epoch's first revision. An active one begins its phase again, since the snapshot may
// lack the revisions that it names.
func (k keyChange) rotationFrom(revision int64) *pki.Rotation {
	if !k.restored.Rotation.Active() {
		return k.restored.Rotation
	}
	r := *k.restored.Rotation
	r.Began, r.Since = revision, revision
	return &r
}

// storeKeys returns the key that is to seal the store's values, and the snapshot's other keys.
func (k keyChange) storeKeys() (seal []byte, others [][]byte) {
	seal = k.restored.Signing().StoreKey
	for _, set := range k.taken.Sets {
		if !bytes.Equal(set.Roots.StoreKey, seal) {
			others = append(others, set.Roots.StoreKey)
		}
	}
	return seal, others
}

// notes tells the operator what the restore means for the keys.
func (k keyChange) notes() (notes []string) {
	if _, kept := k.restored.Keyring().Set(k.taken.Sets[0].ID); !kept {
		notes = append(notes, "the snapshot's keys are no longer the cluster's, and stay out of use; whatever they signed in its data, such as a token Secret, "+
			"is not valid; if they were stolen, check the restored configuration and objects for what the thief had changed")
	}
	if r := k.restored.Rotation; r.Active() {
		text := fmt.Sprintf("a rotation of %s goes on from the phase %s once every control-plane node is back or removed; `skegctl rollout status` shows it", r.Scope, r.Phase)
		if r.Abortable() {
			text += ", and `skegctl rollout abort` goes back to the old keys"
		}
		notes = append(notes, text)
	}
	return notes
}
