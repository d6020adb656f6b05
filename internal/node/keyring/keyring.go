// Package keyring holds a running daemon's keys, and moves them through the phases of a rotation. It touches the keyring and the
// seed in the state directory.
package keyring

import (
	"bytes"
	"fmt"
	"reflect"
	"slices"
	"sync"
	"sync/atomic"

	"github.com/skeg-project/skeg/internal/model/records"
	"github.com/skeg-project/skeg/internal/node/statedir"
	"github.com/skeg-project/skeg/internal/pki/pki"
)

// maxSets bounds a keyring, to which each attempt at beginning a rotation adds a set.
const maxSets = 16

// Keyring is a node's keys. It is safe for concurrent use.
type Keyring struct {
	dir   statedir.Dir
	epoch int64
	keys  atomic.Pointer[pki.Keys]

	mu        sync.Mutex
	ring      pki.Keyring
	listeners []func(pki.Keys)
}

// Open reads the keyring of the seed's epoch.
func Open(dir statedir.Dir, seed statedir.Seed) (*Keyring, error) {
	ring, err := dir.Keyring(seed)
	if err != nil {
		return nil, err
	}
	keys, err := ring.Keys()
	if err != nil {
		return nil, err
	}
	k := &Keyring{dir: dir, epoch: seed.Epoch, ring: ring}
	k.keys.Store(&keys)
	return k, nil
}

// Keys returns the keys that are in force.
func (k *Keyring) Keys() pki.Keys { return *k.keys.Load() }

// OnChange has use called with the keys now, and after each change. A node confirms a phase only after use has returned.
func (k *Keyring) OnChange(use func(pki.Keys)) {
	k.mu.Lock()
	defer k.mu.Unlock()
	k.listeners = append(k.listeners, use)
	use(k.Keys())
}

// Follow enters the phase that a revision asks for, and returns the keys that are then in force. After an error the keys are unchanged.
func (k *Keyring) Follow(head *records.Revision) (pki.Keys, error) {
	k.mu.Lock()
	defer k.mu.Unlock()
	err := k.replace(k.ring.At(head.Number, head.Rotation))
	return k.Keys(), err
}

// Propose stores a set of keys for a rotation that has not begun. The set has no effect until a revision names it.
func (k *Keyring) Propose(set pki.KeySet) error {
	if err := set.Roots.Validate(); err != nil {
		return fmt.Errorf("the new keys are damaged: %w", err)
	}
	k.mu.Lock()
	defer k.mu.Unlock()
	if held, found := k.ring.Set(set.ID); found {
		if !sameKeys(held, set) {
			return fmt.Errorf("this node already has other keys under the name %q", set.ID)
		}
		return nil
	}
	if len(k.ring.Sets) >= maxSets {
		return fmt.Errorf("%d rotations have been prepared and not begun; any change of the configuration discards their keys", maxSets-1)
	}
	next := k.ring
	next.Sets = append(slices.Clone(next.Sets), set)
	return k.replace(next)
}

// sameKeys compares two sets as they are stored, since one may have been read from the disk.
func sameKeys(a, b pki.KeySet) bool {
	first, errFirst := statedir.Encode(a)
	second, errSecond := statedir.Encode(b)
	return errFirst == nil && errSecond == nil && bytes.Equal(first, second)
}

// Proposed returns a set that was proposed while a revision was the newest.
func (k *Keyring) Proposed(id string, revision int64) (pki.KeySet, bool) {
	k.mu.Lock()
	defer k.mu.Unlock()
	set, found := k.ring.Set(id)
	return set, found && set.ProposedAt == revision
}

func (k *Keyring) replace(next pki.Keyring) error {
	if reflect.DeepEqual(next, k.ring) {
		return nil
	}
	keys, err := next.Keys()
	if err == nil {
		err = k.dir.SaveKeyring(k.epoch, next)
	}
	if err != nil {
		return err
	}
	moved := next.Rotation != k.ring.Rotation
	if k.ring = next; moved {
		k.keys.Store(&keys)
		for _, use := range k.listeners {
			use(keys)
		}
	}
	return nil
}
