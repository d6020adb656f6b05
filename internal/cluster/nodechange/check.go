package nodechange

import (
	"context"
	"errors"
	"net/netip"
	"slices"

	"github.com/skeg-project/skeg/internal/cluster/change"
	"github.com/skeg-project/skeg/internal/cluster/clients"
	"github.com/skeg-project/skeg/internal/cluster/features"
	"github.com/skeg-project/skeg/internal/cluster/preflight"
	"github.com/skeg-project/skeg/internal/model/configdoc"
	"github.com/skeg-project/skeg/internal/model/records"
	"github.com/skeg-project/skeg/pkg/config"
)

// check refuses overrides that would split the stored data, or that the CAs may not certify. It also verifies a new secondary address, and any feature that the
// document begins to use, against the machine and the cluster. Other changes need no etcd, so that a node can be repaired while etcd is down.
func (c *Changer) check(ctx context.Context, document configdoc.Source, old, next *config.Node) error {
	for _, flag := range []string{preflight.EncryptionFlag, "etcd-prefix"} {
		values, set := next.Overrides.APIServer.ExtraArgs[flag]
		if was, wasSet := old.Overrides.APIServer.ExtraArgs[flag]; set && (!wasSet || !slices.Equal(values, was)) {
			return refuse("overrides.apiServer.extraArgs: %s must be the same on every node, or they cannot read each other's data; set it in the Cluster document", flag)
		}
	}
	if image := next.Overrides.Etcd.Image; image != old.Overrides.Etcd.Image {
		if err := c.Status.CachedState(ctx).Head.Etcd().CheckOverride(image); err != nil {
			return refuse("%v", err)
		}
	}
	if c.Keys != nil {
		if err := change.CheckNodeNames(c.Keys(), &c.Status.CachedState(ctx).Head.Config, old, next); err != nil {
			return err
		}
	}
	newAddress := next.SecondaryAddress.IsValid() && next.SecondaryAddress != old.SecondaryAddress
	if newAddress {
		if err := configdoc.CheckNode(document, &c.Status.CachedState(ctx).Head.Config); err != nil {
			return err
		}
		if err := c.CheckHost(next); err != nil {
			return refuse("secondaryAddress: %v", err)
		}
	}
	newFeatures := slices.DeleteFunc(features.UsedBy(next), func(name records.Feature) bool { return slices.Contains(features.UsedBy(old), name) })
	switch worker := c.Store == nil; {
	case worker && newAddress:
		return c.askControlPlane(ctx, next.SecondaryAddress)
	case worker, !newAddress && len(newFeatures) == 0:
		return nil
	}
	state, err := c.Store.Current(ctx)
	if err != nil {
		return err
	}
	if err := features.CheckNode(state, newFeatures...); err != nil {
		return refuse("%v", err)
	}
	if err := state.CheckAddress(next.Name, next.SecondaryAddress); err != nil && newAddress {
		return refuse("secondaryAddress: %v", err)
	}
	return nil
}

// askControlPlane has a control-plane node check a worker's secondary address. A worker does not know the other workers.
func (c *Changer) askControlPlane(ctx context.Context, address netip.Addr) error {
	err := c.Clients.CheckSecondaryAddress(ctx, c.Status.CachedState(ctx).Members, address)
	if _, refused := errors.AsType[*clients.Refusal](err); refused {
		return refuse("secondaryAddress: %v", err)
	} else if err != nil {
		return block("nothing was changed, since the cluster has to check secondaryAddress: %v", err)
	}
	return nil
}
