package records

import (
	"cmp"
	"maps"
	"slices"

	"github.com/skeg-project/skeg/internal/model/versions"
	"github.com/skeg-project/skeg/internal/pki/credential"
	"github.com/skeg-project/skeg/pkg/resources"
)

// ClusterState is the shared state at one moment. It is immutable.
type ClusterState struct {
	// Head is the newest revision. It is nil until the first node has written it.
	Head     *Revision
	Baseline Baseline
	// MinorFloor is the highest Kubernetes minor that any API server has been allowed to run as. No rollback goes below it.
	MinorFloor versions.Minor
	// EtcdFloor is the highest minor of etcd that every member has been allowed to run. No rollback goes below it.
	EtcdFloor versions.StoredEtcdMinor
	Members   map[string]Member
	// Removed has the names of the members that have been removed, by ID.
	Removed map[string]string
	Revoked credential.Revoked
	// Online has the nodes whose daemon is in touch with etcd, and whose report is therefore current.
	Online  map[string]bool
	Reports map[string]Report
	Grants  map[Slot]Grant
	// NodeUpdates is keyed by node name.
	NodeUpdates map[string]NodeUpdate
	// NodeSteps has each node's recent steps, oldest first.
	NodeSteps map[string][]NodeStep
	Rollouts  map[int64]resources.RolloutSpec
	Rewrites  Rewrites
	// Holders has the node that holds each lock.
	Holders  map[Lock]string
	Statuses map[string]resources.ManifestStatusSpec
	// Backup is the stored status of uploads, which may be about earlier settings. See Backups.
	Backup BackupStatus

	// EtcdRevision is the revision of etcd's key space at which the state was read. It is not one of skeg's revisions.
	EtcdRevision int64
}

// NewClusterState returns the state of an empty store.
func NewClusterState() *ClusterState {
	return &ClusterState{
		Members: map[string]Member{}, Removed: map[string]string{}, Online: map[string]bool{}, Reports: map[string]Report{},
		Grants: map[Slot]Grant{}, NodeUpdates: map[string]NodeUpdate{}, Rollouts: map[int64]resources.RolloutSpec{},
		Holders: map[Lock]string{}, Statuses: map[string]resources.ManifestStatusSpec{}, Revoked: credential.Revoked{},
		NodeSteps: map[string][]NodeStep{},
	}
}

// SortedMembers returns the members, sorted by name.
func (s *ClusterState) SortedMembers() []Member {
	return slices.SortedFunc(maps.Values(s.Members), byName)
}

// ControlPlane returns the control-plane members, sorted by name.
func (s *ClusterState) ControlPlane() []Member {
	var members []Member
	for _, member := range s.Members {
		if !member.Worker() {
			members = append(members, member)
		}
	}
	slices.SortFunc(members, byName)
	return members
}

func byName(a, b Member) int { return cmp.Compare(a.Name, b.Name) }

// Joined reports whether a member has finished joining: a control-plane node votes in etcd, and a worker has sent a report.
func (s *ClusterState) Joined(member Member) bool {
	_, reported := s.Reports[member.Name]
	return member.Voter || (member.Worker() && reported)
}

// RolloutOf returns the rollout that delivers a revision: the revision's own, or else the first rollout of a later revision.
func (s *ClusterState) RolloutOf(revision int64) (resources.RolloutSpec, bool) {
	for _, number := range slices.Sorted(maps.Keys(s.Rollouts)) {
		if number >= revision {
			return s.Rollouts[number], true
		}
	}
	return resources.RolloutSpec{}, false
}
