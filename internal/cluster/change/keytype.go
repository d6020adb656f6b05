package change

import (
	"errors"
	"fmt"

	"github.com/skeg-project/skeg/internal/cluster/rollout"
	"github.com/skeg-project/skeg/internal/model/records"
	"github.com/skeg-project/skeg/internal/pki/pki"
)

// changeKeyType makes next begin a rotation of the service account key, if it asks for another type of key. It returns the new keys.
func changeKeyType(state *records.ClusterState, next *records.Revision, present pki.KeySet) (*pki.KeySet, error) {
	const scope = pki.ScopeServiceAccountKey
	head, roots := state.Head, present.Roots
	wanted := roots.KeyTypeFor(next.Config.ServiceAccounts.KeyType)
	if wanted == roots.KeyTypeFor(head.Config.ServiceAccounts.KeyType) || wanted == roots.KeyType() && !head.Rotation.Active() {
		return nil, nil
	}
	err := rollout.CheckRotation(state, scope)
	if err == nil && next.Config.Kubernetes.Version != head.Config.Kubernetes.Version {
		err = errors.New("the Kubernetes version changes too; make one change after the other")
	}
	if err == nil && next.Etcd().Minor() != head.Etcd().Minor() {
		err = errors.New("etcd's minor changes too; make one change after the other")
	}
	if err != nil {
		return nil, refuse("a change of serviceAccounts.keyType rotates the key, and nothing was changed, since %v", err)
	}
	set, err := present.ReplaceFrom(pki.Origin{KeyType: wanted}, scope, head.Number, next.Time)
	if err != nil {
		return nil, err
	}
	next.Rotation = head.Rotation.Begin(scope, present.Public(), set.Public(), false, next.Number, next.Time)
	next.Rotation.FormerKeyType = roots.KeyType()
	return &set, nil
}

func describeKeyType(set *pki.KeySet) []string {
	if set == nil {
		return nil
	}
	return []string{fmt.Sprintf("the service account key is rotated to an %s key, and the old key's tokens then stop working", set.Roots.KeyType())}
}
