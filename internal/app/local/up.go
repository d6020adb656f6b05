//go:build linux

package local

import (
	"context"
	"errors"
	"slices"

	"golang.org/x/sync/errgroup"

	"github.com/skeg-project/skeg/internal/app/setup"
	"github.com/skeg-project/skeg/internal/model/configdoc"
	"github.com/skeg-project/skeg/pkg/client"
)

// Up creates a cluster, or starts it again, grows it to the wanted size, and returns when it is healthy.
func Up(ctx context.Context, o Options) (Summary, error) {
	c, exists, err := load(o.Dir)
	if err != nil {
		return Summary{}, err
	}
	if o.Nodes < 0 || o.Nodes > MaxNodes {
		return Summary{}, invalid("--nodes must be from 1 to %d", MaxNodes)
	}
	file, baseDir, err := setup.ReadFile(o.File, o.Stdin)
	if err != nil {
		return Summary{}, markInvalid(err)
	}
	if exists && len(c.members()) > 0 {
		err = c.reuse(o)
	} else {
		err = c.create(ctx, o, file, baseDir)
	}
	if err != nil {
		return Summary{}, markInvalid(err)
	}
	if err := c.start(ctx, o.Progress); err != nil {
		return Summary{}, err
	}
	api, err := c.connect(c.members()...)
	if err != nil {
		return Summary{}, err
	}
	defer api.Close()
	if err := c.grow(ctx, api, o, file.Node); err != nil {
		return Summary{}, markInvalid(err)
	}
	// Write the kubeconfig before waiting for health, because the user needs it most when an add-on has failed.
	if err := c.writeKubeconfig(ctx, api); err != nil {
		return Summary{}, err
	}
	if o.File != "" {
		if err := o.Render(ctx, api, baseDir); err != nil {
			return Summary{}, err
		}
	}
	summary := c.summarise(ctx)
	summary.Nodes, err = awaitHealth(ctx, api, o.Progress)
	return summary, err
}

func (c *cluster) reuse(o Options) error {
	if o.Subnet != "" && o.Subnet != c.Subnet {
		return invalid("the cluster in %s has the subnet %s, which cannot change", c.dir, c.Subnet)
	}
	if o.Snapshot != nil {
		return invalid("%s holds a cluster already; restore into it with 'skegctl etcd restore'", c.dir)
	}
	if o.File != "" || o.KubernetesVersion != "" {
		o.Progress("the cluster exists, and keeps its configuration; change it with 'skegctl apply' or 'skegctl upgrade'")
	}
	return nil
}

// start powers on every node that exists.
func (c *cluster) start(ctx context.Context, progress func(string)) error {
	if err := errors.Join(c.writeSkegconfig(), c.startFront()); err != nil {
		return err
	}
	var starting errgroup.Group
	for _, n := range c.members() {
		progress("starting " + n.name)
		starting.Go(func() error {
			if err := c.powerOn(ctx, n); !n.removed() {
				return err
			}
			return nil
		})
	}
	return starting.Wait()
}

// grow adds nodes as an operator would: with a token, a join and a start.
func (c *cluster) grow(ctx context.Context, api *client.Client, o Options, template *configdoc.Source) error {
	for len(c.members()) < o.Nodes {
		slots := c.slots()
		free := slices.IndexFunc(slots, func(n node) bool { return !n.dir.Initialised() })
		if free < 0 {
			return invalid("removed nodes have the remaining addresses; delete their directories in %s", c.dir)
		}
		n := slots[free]
		o.Progress("joining " + n.name)
		token, err := awaitToken(ctx, api)
		if err != nil {
			return err
		}
		document, err := c.document(n, template)
		if err != nil {
			return err
		}
		if _, err := setup.Join(ctx, n.dir, token, setup.JoinOptions{Document: document, Checks: setup.Checks{Skip: true}}); err != nil {
			return err
		}
		if err := errors.Join(c.addEndpoint(n), c.powerOn(ctx, n)); err != nil {
			return err
		}
	}
	return nil
}
