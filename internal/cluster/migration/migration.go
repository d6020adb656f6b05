// Package migration moves the cluster's stored objects to the version in which the API servers store them now.
//
// It reads etcd to find the objects that need it, and again to prove that they have moved. It writes only through the Kubernetes API.
package migration

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	clientv3 "go.etcd.io/etcd/client/v3"
	"k8s.io/client-go/rest"

	"github.com/skeg-project/skeg/internal/etcd/admin"
	"github.com/skeg-project/skeg/internal/etcd/registry"
	"github.com/skeg-project/skeg/internal/k8s/rewrite"
	"github.com/skeg-project/skeg/internal/model/records"
	"github.com/skeg-project/skeg/pkg/config"
)

const (
	// settleTime is how long every API server is given to follow a change of a CustomResourceDefinition. Until then, one of them
	// could store an object in the old version behind the cursor.
	settleTime = 5 * time.Second
	// roomInterval is how many bytes are rewritten between two looks at etcd's size.
	roomInterval = 16 << 20
)

// pace leaves most of a small control plane's capacity to its other clients.
var pace = rewrite.Pace{Parallel: 8, PerSecond: 200}

// Migrator works on one cluster. It connects to nothing until it is used.
type Migrator struct {
	Kubernetes *rest.Config
	Etcd       admin.Client
	// Sealed is set in a rehearsal's copy. It leaves out the objects that may need a conversion webhook or a KMS.
	Sealed bool
}

// Run goes on with a run from where it stands, until it has been through every resource. After each page it passes the run to
// checkpoint. After an error, the last of those can be run again.
func (m Migrator) Run(ctx context.Context, cluster *config.Cluster, run records.Rewrite, checkpoint func(records.Rewrite)) (records.Rewrite, error) {
	client, err := rewrite.New(m.Kubernetes, pace)
	if err != nil {
		return run, err
	}
	p := &pass{Migrator: m, client: client, layout: layoutOf(cluster), run: run, checkpoint: checkpoint, unmeasured: roomInterval}
	for err = rewrite.ErrRedefined; errors.Is(err, rewrite.ErrRedefined); {
		err = p.migrateAll(ctx)
	}
	return p.run, err
}

type pass struct {
	Migrator
	client     *rewrite.Client
	layout     layout
	run        records.Rewrite
	checkpoint func(records.Rewrite)
	// unmeasured is how many bytes have been rewritten since the last look at etcd's size. The first write has a look too.
	unmeasured int
}

func (p *pass) migrateAll(ctx context.Context) error {
	builtin, err := p.client.Builtin(ctx)
	if err != nil {
		return err
	}
	custom, err := p.client.Custom(ctx)
	if err != nil {
		return err
	}
	resources := slices.SortedFunc(slices.Values(slices.Concat(builtin, custom)), rewrite.ByName)
	// A resource whose storage has changed starts again, and one that is gone has nothing left.
	if !slices.ContainsFunc(resources, func(r rewrite.Resource) bool { return nameOf(r) == p.run.Resource && r.Identity() == p.run.Identity }) {
		p.run.Cursor = ""
	}
	if p.run.Cursor == "" {
		p.run.Left = slices.DeleteFunc(slices.Clone(p.run.Left), func(l records.Leftover) bool { return l.Resource == p.run.Resource })
	}
	for _, r := range resources {
		if nameOf(r) < p.run.Resource || (p.Sealed && r.Definition != nil && r.Definition.Webhook) {
			continue
		}
		if nameOf(r) != p.run.Resource {
			p.run.Cursor = ""
		}
		p.run.Resource, p.run.Identity = nameOf(r), r.Identity()
		if err := p.migrate(ctx, r); err != nil {
			return fmt.Errorf("%s: %w", nameOf(r), err)
		}
	}
	return nil
}

func nameOf(r rewrite.Resource) string { return r.GroupResource().String() }

func (p *pass) migrate(ctx context.Context, r rewrite.Resource) error {
	if p.layout.elsewhere(r) {
		return p.client.All(ctx, r.GroupVersionResource, p.run.Cursor, func(result rewrite.Result, next string) error {
			for _, refusal := range result.Refused {
				p.run.Left = leave(p.run.Left, r, refusal.Name, "", refusal.Reason)
			}
			p.advance(result.Accepted, next)
			return nil
		})
	}
	if r.Definition != nil {
		select {
		case <-ctx.Done():
			return ctx.Err()
		case <-time.After(min(time.Until(r.Definition.Changed.Add(settleTime)), settleTime)):
		}
	}
	prefix, writer := p.layout.prefix(r), p.client.Writer(r.GroupVersionResource)
	err := registry.Scan(ctx, p.Etcd.Client, cmp.Or(p.run.Cursor, prefix), clientv3.GetPrefixRangeEnd(prefix), func(page []registry.Object) error {
		rewritten, err := p.rewritePage(ctx, r, writer, page)
		if err == nil {
			p.advance(rewritten, registry.After(page))
		}
		return err
	})
	switch {
	case err != nil || r.Definition == nil:
		return err
	case slices.ContainsFunc(p.run.Left, func(l records.Leftover) bool { return l.Resource == nameOf(r) }):
		return p.client.CheckDefinition(ctx, r) // the objects may have been judged by a storage version that no longer holds
	}
	err = p.client.TrimStoredVersions(ctx, r)
	if rewrite.Refused(err) {
		p.run.Left, err = leave(p.run.Left, r, rewrite.Name{Name: "status.storedVersions"}, "", err.Error()), nil
	}
	return err
}

func (p *pass) advance(rewritten int, cursor string) {
	p.run.Rewritten, p.run.Cursor = p.run.Rewritten+rewritten, cursor
	p.checkpoint(p.run)
}

// rewritePage rewrites the objects that are not known to be current. What etcd holds afterwards decides which are left. Only for an
// encrypted object does the API server's answer decide.
func (p *pass) rewritePage(ctx context.Context, r rewrite.Resource, writer *rewrite.Writer, page []registry.Object) (rewritten int, _ error) {
	var names []rewrite.Name
	reasons := map[rewrite.Name]string{}
	for _, object := range page {
		if !r.Current(object.APIVersion) && (object.APIVersion != "" || !p.Sealed) {
			name := p.layout.name(r, object.Key)
			names, reasons[name], p.unmeasured = append(names, name), "", p.unmeasured+object.Size
		}
	}
	if len(names) == 0 {
		return 0, nil
	}
	if err := p.checkRoom(ctx); err != nil {
		return 0, err
	}
	result, err := writer.Rewrite(ctx, names)
	if err != nil {
		return 0, err
	}
	for _, refusal := range result.Refused {
		reasons[refusal.Name] = refusal.Reason
	}
	left := p.run.Left
	err = registry.Scan(ctx, p.Etcd.Client, page[0].Key, registry.After(page), func(stored []registry.Object) error {
		for _, object := range stored {
			name := p.layout.name(r, object.Key)
			switch reason, tried := reasons[name]; {
			case !tried:
			case r.Current(object.APIVersion), object.APIVersion == "" && reason == "":
				rewritten++
			default:
				left = leave(left, r, name, object.APIVersion, cmp.Or(reason, "the API server accepted the write, but etcd still has the old version"))
			}
		}
		return nil
	})
	if err == nil {
		p.run.Left = left
	}
	return rewritten, err
}

// checkRoom fails while etcd is nearly full. Each rewritten object is stored twice until the API servers next compact etcd.
func (p *pass) checkRoom(ctx context.Context) error {
	if p.unmeasured < roomInterval {
		return nil
	}
	members, err := p.Etcd.Statuses(ctx)
	for _, m := range members {
		if m.Quota > 0 && m.SizeInUse+2*roomInterval > m.Quota/100*90 {
			return fmt.Errorf("etcd on %s uses %d of %d MiB, which leaves no room until it has been compacted", m, m.SizeInUse>>20, m.Quota>>20)
		}
	}
	p.unmeasured = 0
	return err
}
