package change

import (
	"context"
	"errors"
	"fmt"
	"net/netip"
	"reflect"
	"slices"

	"github.com/skeg-project/skeg/internal/cluster/rollout"
	"github.com/skeg-project/skeg/internal/cluster/store"
	"github.com/skeg-project/skeg/internal/model/component"
	"github.com/skeg-project/skeg/internal/model/configdoc"
	"github.com/skeg-project/skeg/internal/model/records"
	"github.com/skeg-project/skeg/pkg/config"
)

// Edit is one of Apply, Patch, Upgrade, Rollback, Restart, Reboot, Rewrite and Rotate.
type Edit interface {
	// edit changes next, which begins as a copy of the head.
	edit(ctx context.Context, d *Drafter, state *records.ClusterState, next *records.Revision) error
}

// Apply replaces the document. A name, endpoint or version that it leaves out stays as it is. So does the value of
// a reference that it has no value for, if the reference is where it was.
type Apply configdoc.Source

func (a Apply) edit(_ context.Context, _ *Drafter, state *records.ClusterState, next *records.Revision) error {
	file, err := configdoc.Split(a.Name, a.Text)
	if err != nil {
		return relocate(err, func(p *configdoc.Problem) {
			if p.Line > 0 {
				p.Line += a.Line
			}
		})
	}
	if file.Cluster == nil || file.Node != nil {
		return refuse("%s: this call takes one Cluster document", a.Name)
	}
	file.Cluster.Line, file.Cluster.Values = file.Cluster.Line+a.Line, a.Values
	stored := StoredDocument(state.Head)
	document := file.Cluster.Replacing(stored)
	if string(document.Text) == state.Head.Text && configdoc.SameValues(document, stored) {
		return nil
	}
	head := &state.Head.Config
	document, err = Complete(document, func(s configdoc.Source) error { return check(state, s) },
		Field{"name", head.Name}, Field{"endpoint", head.Endpoint}, Field{"kubernetes.version", head.Kubernetes.Version.String()})
	if err != nil {
		return err
	}
	next.Note = "apply"
	return adopt(next, document)
}

// Patch merges a mapping into the document, or applies an RFC 6902 list to it.
type Patch configdoc.Source

func (p Patch) edit(_ context.Context, _ *Drafter, state *records.ClusterState, next *records.Revision) error {
	document, patched, err := configdoc.PatchCluster(documentOf(state.Head), configdoc.Source(p))
	if err != nil || patched == nil {
		return err
	}
	head := &state.Head.Config
	// A patch that removes the version does not ask for this skegd's default.
	if document, err = withVersion(document, head.Kubernetes.Version); err != nil {
		return err
	}
	next.Note, next.Text, next.Config = "patch", string(document.Text), *patched
	// PatchCluster has validated the result on its own. If one of these fields changed, the change itself must be checked too.
	if patched.Kubernetes.Version == head.Kubernetes.Version && patched.Name == head.Name && patched.Endpoint == head.Endpoint &&
		reflect.DeepEqual(patched.Network, head.Network) {
		return nil
	}
	if err := check(state, document); err != nil {
		// The line numbers refer to the patched document, which the operator has never seen.
		return relocate(err, func(problem *configdoc.Problem) { problem.File, problem.Line = p.Name, 0 })
	}
	return adopt(next, document)
}

// Upgrade sets the Kubernetes version.
type Upgrade struct {
	To config.Version
	// HoldKubelets keeps the kubelets at the running version by setting kubelet.version, unless that is set already.
	HoldKubelets bool
}

func (u Upgrade) edit(_ context.Context, _ *Drafter, state *records.ClusterState, next *records.Revision) error {
	version := u.To
	next.Note = "upgrade to " + version.String()
	if version == state.Head.Config.Kubernetes.Version {
		next.RemainingVersions = nil // an upgrade across several minors stops at this one
		return nil
	}
	if u.HoldKubelets && next.Config.Kubelet.Version.IsZero() {
		held, err := configdoc.Set(documentOf(next), state.Baseline.Version.String(), "kubelet", "version")
		if err != nil {
			return err
		}
		next.Text, next.Config.Kubelet.Version = string(held.Text), state.Baseline.Version
	}
	if err := rollout.SetVersion(next, []config.Version{version}); err != nil {
		return err
	}
	return check(state, documentOf(next))
}

// Rollback returns to the revision with this number. Zero means the latest revision that differs from the head and was not
// itself rolled back.
type Rollback int64

func (r Rollback) edit(ctx context.Context, d *Drafter, state *records.ClusterState, next *records.Revision) error {
	old, err := r.find(ctx, d.Store, state.Head)
	if errors.Is(err, records.ErrNotFound) {
		return &Refusal{err.Error()}
	} else if err != nil {
		return err
	}
	next.Text, next.Config, next.RemainingVersions, next.Note = old.Text, old.Config, nil, fmt.Sprintf("rollback to %d", old.Number)
	next.Reverts, next.EtcdMinor = old.Number, old.EtcdMinor
	return check(state, documentOf(old))
}

func (r Rollback) find(ctx context.Context, s *store.Store, head *records.Revision) (*records.Revision, error) {
	if r != 0 {
		return s.Revision(ctx, int64(r))
	}
	history, err := s.History(ctx)
	if err != nil {
		return nil, err
	}
	newest := head.Number
	for _, entry := range slices.Backward(history) {
		if entry.Number > newest {
			continue
		}
		if entry.Undoes != 0 {
			newest = entry.RolledOut // skip the revisions that this entry rolled back
		}
		old, err := s.Revision(ctx, entry.Number)
		if err != nil {
			return nil, err
		}
		abandoned := old.Soaks() && old.Config.Kubernetes.Version.Minor > head.Config.Kubernetes.Version.Minor
		if !abandoned && !sameDocument(old, head) {
			return old, nil
		}
	}
	return nil, refuse("there is no earlier configuration to go back to")
}

// Restart restarts a component on every node. etcd and the balancer are part of skegd, so a restart also moves them to the skegd
// that each node has now. It never changes etcd's minor.
type Restart config.ComponentName

func (r Restart) edit(_ context.Context, _ *Drafter, _ *records.ClusterState, next *records.Revision) error {
	name := config.ComponentName(r)
	if !slices.Contains(component.All, name) {
		return refuse("%q is not a component; they are %v", name, component.All)
	}
	next.Restart(name)
	next.Note = "restart " + string(name)
	return nil
}

// StoredDocument returns a revision's text, with the values of its references.
func StoredDocument(revision *records.Revision) configdoc.Source {
	return configdoc.StoredCluster("the configuration", revision.Text, &revision.Config)
}

// sameDocument reports whether two revisions have the same text, and the same values for its references.
func sameDocument(a, b *records.Revision) bool { return a.Text == b.Text && sameValues(a, b) }

func sameValues(a, b *records.Revision) bool {
	return configdoc.SameValues(StoredDocument(a), StoredDocument(b))
}

// documentOf returns a revision's document, with the revision's version written in. An older skegd could store a document that
// names no version, and that skegd's default version differs from this one's.
func documentOf(revision *records.Revision) configdoc.Source {
	document := StoredDocument(revision)
	if completed, err := withVersion(document, revision.Config.Kubernetes.Version); err == nil {
		return completed
	}
	return document // the caller reports what is wrong with it
}

// withVersion writes the version into a document that names none.
func withVersion(document configdoc.Source, version config.Version) (configdoc.Source, error) {
	return configdoc.Default(document, version.String(), "kubernetes", "version")
}

func check(state *records.ClusterState, document configdoc.Source) error {
	var addresses []netip.Addr
	for _, member := range state.SortedMembers() {
		addresses = append(addresses, member.Address, state.SecondaryAddress(member))
	}
	return configdoc.CheckClusterChange(&state.Head.Config, document, addresses)
}

// adopt parses a document and stores it in the revision.
func adopt(next *records.Revision, document configdoc.Source) error {
	cluster, err := configdoc.ParseCluster(document)
	if err != nil {
		return err
	}
	next.Text, next.Config = string(document.Text), *cluster
	return nil
}
