package store

import (
	"cmp"
	"maps"
	"slices"
	"strconv"
	"strings"

	"go.etcd.io/etcd/api/v3/mvccpb"
	clientv3 "go.etcd.io/etcd/client/v3"

	"github.com/skeg-project/skeg/internal/credential"
	"github.com/skeg-project/skeg/internal/kube"
	"github.com/skeg-project/skeg/pkg/config"
	"github.com/skeg-project/skeg/pkg/resources"
)

// View is the shared state at one moment. It is immutable.
type View struct {
	// Head is the newest revision. It is nil until the first node has written it.
	Head     *Revision
	Baseline Baseline
	// Floor is the highest minor that an API server has been allowed to behave as.
	Floor   kube.Minor
	Members map[string]Member
	// Removed has the names of former members, by ID.
	Removed map[string]string
	Revoked credential.Revoked
	// Online has the nodes whose daemon is in touch with etcd, and whose report is therefore current.
	Online  map[string]bool
	Reports map[string]Report
	Grants  map[Slot]Grant
	// Visits is by node.
	Visits   map[string]Visit
	Rollouts map[int64]resources.RolloutSpec
	// Holders has the node that holds each lock.
	Holders  map[Lock]string
	Statuses map[string]resources.ManifestStatusSpec

	// revision is etcd's, not skeg's.
	revision int64
}

// NewView returns the view of an empty store.
func NewView() *View {
	return &View{
		Members: map[string]Member{}, Removed: map[string]string{}, Online: map[string]bool{}, Reports: map[string]Report{},
		Grants: map[Slot]Grant{}, Visits: map[string]Visit{}, Rollouts: map[int64]resources.RolloutSpec{},
		Holders: map[Lock]string{}, Statuses: map[string]resources.ManifestStatusSpec{}, Revoked: credential.Revoked{},
	}
}

// SortedMembers returns the members by name.
func (v *View) SortedMembers() []Member {
	return slices.SortedFunc(maps.Values(v.Members), byName)
}

// ControlPlane returns the members that are no workers, by name.
func (v *View) ControlPlane() []Member {
	var members []Member
	for _, member := range v.Members {
		if !member.Worker() {
			members = append(members, member)
		}
	}
	slices.SortFunc(members, byName)
	return members
}

func byName(a, b Member) int { return cmp.Compare(a.Name, b.Name) }

// Joined reports whether a member has taken its place: in etcd, or, for a worker, by reporting.
func (v *View) Joined(member Member) bool {
	_, reported := v.Reports[member.Name]
	return member.Voter || (member.Worker() && reported)
}

// RolloutOf returns the rollout that carries a revision: its own, or that of the first later revision to have one.
func (v *View) RolloutOf(revision int64) (resources.RolloutSpec, bool) {
	for _, number := range slices.Sorted(maps.Keys(v.Rollouts)) {
		if number >= revision {
			return v.Rollouts[number], true
		}
	}
	return resources.RolloutSpec{}, false
}

func (v *View) clone() *View {
	next := *v
	next.Members, next.Removed, next.Reports = maps.Clone(v.Members), maps.Clone(v.Removed), maps.Clone(v.Reports)
	next.Online, next.Grants, next.Rollouts = maps.Clone(v.Online), maps.Clone(v.Grants), maps.Clone(v.Rollouts)
	next.Holders, next.Statuses, next.Visits = maps.Clone(v.Holders), maps.Clone(v.Statuses), maps.Clone(v.Visits)
	next.Revoked = maps.Clone(v.Revoked)
	return &next
}

// absorb takes in one key, or its deletion. It ignores keys that a later release may add.
func (v *View) absorb(c codec, kv *mvccpb.KeyValue) (err error) {
	key, deleted := string(kv.Key), kv.Version == 0
	var name string
	below := func(prefix string) (ok bool) {
		name, ok = strings.CutPrefix(key, prefix)
		return ok
	}
	switch {
	case below(logPrefix) && !deleted:
		v.Head, err = decode[*Revision](c, kv.Key, kv.Value)
	case key == baselineKey && !deleted:
		v.Baseline, err = decode[Baseline](c, kv.Key, kv.Value)
	case key == floorKey && !deleted:
		v.Floor, err = decode[kube.Minor](c, kv.Key, kv.Value)
	case below(memberPrefix):
		err = absorbInto(c, v.Members, name, kv)
	case below(removedPrefix):
		err = absorbInto(c, v.Removed, name, kv)
	case below(revokedPrefix):
		err = absorbInto(c, v.Revoked, name, kv)
	case below(onlinePrefix):
		err = absorbInto(c, v.Online, name, kv)
	case below(reportPrefix):
		err = absorbInto(c, v.Reports, name, kv)
	case below(grantPrefix):
		node, component, _ := strings.Cut(name, "/")
		err = absorbInto(c, v.Grants, Slot{node, config.ComponentName(component)}, kv)
	case below(visitPrefix):
		err = absorbInto(c, v.Visits, name, kv)
	case below(rolloutPrefix):
		number, _ := strconv.ParseInt(name, 10, 64)
		err = absorbInto(c, v.Rollouts, number, kv)
	case below(lockPrefix):
		err = absorbInto(c, v.Holders, Lock(name), kv)
	case below(statusPrefix):
		err = absorbInto(c, v.Statuses, name, kv)
	}
	return err
}

func absorbInto[K comparable, V any](c codec, records map[K]V, name K, kv *mvccpb.KeyValue) (err error) {
	if kv.Version == 0 {
		delete(records, name)
		return nil
	}
	records[name], err = decode[V](c, kv.Key, kv.Value)
	return err
}

// unchanged holds if no key with the prefix has been written since the view was taken.
func (v *View) unchanged(prefix string) clientv3.Cmp {
	return clientv3.Compare(clientv3.ModRevision(prefix), "<", v.revision+1).WithPrefix()
}

// stillHead holds if no revision has been written since the view was taken. It looks only at keys from the head on.
func (v *View) stillHead() clientv3.Cmp {
	var next int64
	if v.Head != nil {
		next = v.Head.Number + 1
	}
	return clientv3.Compare(clientv3.Version(numbered(logPrefix, next)), "=", 0).WithRange(clientv3.GetPrefixRangeEnd(logPrefix))
}
