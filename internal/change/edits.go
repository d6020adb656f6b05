package change

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"net/netip"
	"reflect"
	"slices"
	"strings"

	"github.com/skeg-project/skeg/internal/configdoc"
	"github.com/skeg-project/skeg/internal/digest"
	"github.com/skeg-project/skeg/internal/plan"
	"github.com/skeg-project/skeg/internal/rollout"
	"github.com/skeg-project/skeg/internal/store"
	"github.com/skeg-project/skeg/pkg/config"
)

// Edit is one of Apply, Patch, Upgrade, Rollback and Restart.
type Edit interface {
	// edit changes next, which begins as a copy of the head.
	edit(ctx context.Context, d *Drafter, view *store.View, next *store.Revision) error
}

// Apply replaces the document. A name, endpoint or version that it leaves out stays as it is.
type Apply configdoc.Source

func (a Apply) edit(_ context.Context, _ *Drafter, view *store.View, next *store.Revision) error {
	file, err := configdoc.Split(a.Name, a.Text)
	if err != nil {
		return err
	}
	if file.Cluster == nil || file.Node != nil {
		return refuse("%s: this call takes one Cluster document", a.Name)
	}
	file.Cluster.Line += a.Line
	head := &view.Head.Config
	document, err := Complete(*file.Cluster, func(s configdoc.Source) error { return check(view, s) },
		Field{"name", head.Name}, Field{"endpoint", head.Endpoint}, Field{"kubernetes.version", head.Kubernetes.Version.String()})
	if err != nil {
		return err
	}
	return adopt(next, document, "apply")
}

// Patch merges a mapping into the document, or applies an RFC 6902 list to it.
type Patch configdoc.Source

func (p Patch) edit(_ context.Context, _ *Drafter, view *store.View, next *store.Revision) error {
	document, err := configdoc.Patch(source(view.Head), configdoc.Source(p))
	if err != nil {
		return err
	}
	if err := adopt(next, document, "patch"); err != nil {
		return err
	}
	head := &view.Head.Config
	// A patch that removes the version does not ask for this skegd's default.
	if next.Config.Kubernetes.Version == configdoc.DefaultVersion && !strings.Contains(next.Text, configdoc.DefaultVersion.String()) {
		if err := rollout.SetVersion(next, rollout.Versions(view.Head)); err != nil {
			return err
		}
	}
	// All else was checked with the patch, whose lines the errors then name.
	if next.Config.Name == head.Name && reflect.DeepEqual(next.Config.Network, head.Network) {
		return nil
	}
	document.Name = "the patched configuration"
	return check(view, document)
}

// Upgrade sets the Kubernetes version.
type Upgrade config.Version

func (u Upgrade) edit(_ context.Context, _ *Drafter, view *store.View, next *store.Revision) error {
	if err := rollout.SetVersion(next, []config.Version{config.Version(u)}); err != nil {
		return err
	}
	next.Note = "upgrade to " + config.Version(u).String()
	return check(view, source(next))
}

// Rollback returns to a revision. Zero is the latest one that differs from the head and was not itself rolled back.
type Rollback int64

func (r Rollback) edit(ctx context.Context, d *Drafter, view *store.View, next *store.Revision) error {
	old, err := r.find(ctx, d.Store, view.Head)
	if errors.Is(err, store.ErrNotFound) {
		return &Refusal{err.Error()}
	} else if err != nil {
		return err
	}
	next.Text, next.Config, next.Then, next.Note = old.Text, old.Config, nil, fmt.Sprintf("rollback to %d", old.Number)
	return check(view, source(old))
}

func (r Rollback) find(ctx context.Context, s *store.Store, head *store.Revision) (*store.Revision, error) {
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
			newest = entry.RolledOut // all between them failed together
		}
		if old, err := s.Revision(ctx, entry.Number); err != nil || old.Text != head.Text {
			return old, err
		}
	}
	return nil, refuse("there is no earlier configuration to go back to")
}

// Restart restarts a component on every node. That also moves etcd or the balancer to each node's present skegd.
type Restart config.ComponentName

func (r Restart) edit(_ context.Context, _ *Drafter, view *store.View, next *store.Revision) error {
	name := config.ComponentName(r)
	if !slices.Contains(plan.Components, name) {
		return refuse("%q is not a component; they are %v", name, plan.Components)
	}
	next.Restarts = map[config.ComponentName]int64{}
	maps.Copy(next.Restarts, view.Head.Restarts)
	next.Restarts[name], next.Note = next.Number, "restart "+string(name)
	return nil
}

func source(revision *store.Revision) configdoc.Source {
	return configdoc.Source{Name: "the configuration", Text: []byte(revision.Text)}
}

func check(view *store.View, document configdoc.Source) error {
	var addresses []netip.Addr
	for _, member := range view.SortedMembers() {
		addresses = append(addresses, member.Address)
	}
	return configdoc.CheckClusterChange(&view.Head.Config, document, addresses)
}

// adopt makes a document the revision's, and notes which of its sections that changes.
func adopt(next *store.Revision, document configdoc.Source, verb string) error {
	cluster, err := configdoc.ParseCluster(document)
	if err != nil {
		return err
	}
	var sections []string
	before, after := reflect.ValueOf(next.Config), reflect.ValueOf(*cluster)
	for i := range before.NumField() {
		if digest.Of(before.Field(i).Interface()) != digest.Of(after.Field(i).Interface()) {
			name, _, _ := strings.Cut(before.Type().Field(i).Tag.Get("json"), ",")
			sections = append(sections, name)
		}
	}
	next.Text, next.Config, next.Note = string(document.Text), *cluster, strings.TrimSpace(verb+" "+strings.Join(sections, ", "))
	return nil
}
