package change

import (
	"context"
	"maps"
	"reflect"
	"slices"
	"strings"

	"github.com/skeg-project/skeg/internal/addon"
	"github.com/skeg-project/skeg/internal/builtin"
	"github.com/skeg-project/skeg/internal/configdoc"
	"github.com/skeg-project/skeg/internal/store"
	"github.com/skeg-project/skeg/pkg/config"
)

// FixContents gives each add-on of a first revision its digest. It returns those for which contents has none.
func FixContents(first *store.Revision, contents map[string]config.Digest) ([]config.Addon, error) {
	return fixContents(first, &store.Revision{}, contents)
}

func fixContents(next, head *store.Revision, contents map[string]config.Digest) (needs []config.Addon, err error) {
	document := source(next)
	addons := slices.Clone(next.Config.Addons)
	for i, a := range addons {
		digest := a.Digest
		switch {
		case a.Inline != "":
			digest = addon.InlineDigest(a)
		case len(a.Files) == 0 && a.URL == "":
		case a.Digest != "" && !moved(a, head):
		case contents[a.Name] != "":
			digest = contents[a.Name]
		case a.Enabled:
			needs = append(needs, a)
		default:
			digest = "" // it is read when it is enabled
		}
		if digest != a.Digest {
			if document, err = configdoc.SetDigest(document, a.Name, digest); err != nil {
				return nil, err
			}
			addons[i].Digest = digest
		}
	}
	next.Text, next.Config.Addons = string(document.Text), addons
	return needs, nil
}

// moved reports whether an add-on names another source beside the digest of its old one, as after an edit by hand.
func moved(a config.Addon, head *store.Revision) bool {
	return slices.ContainsFunc(head.Config.Addons, func(old config.Addon) bool {
		return old.Name == a.Name && old.Digest == a.Digest && (!slices.Equal(old.Files, a.Files) || old.URL != a.URL || old.SHA256 != a.SHA256)
	})
}

// Sources returns all add-ons that a configuration comes to want, once it has been rolled out.
func Sources(cluster *config.Cluster) (map[string]addon.Source, error) {
	builtins, err := builtin.Render(cluster)
	return addon.Sources(cluster, builtins), err
}

// checkAddons reads each add-on that the change touches, and returns the names of those that the change answers for.
func (d *Drafter) checkAddons(ctx context.Context, head, next *store.Revision, edit Edit) ([]string, error) {
	_, whole := edit.(Apply)
	if !whole && reflect.DeepEqual(addonInputs(head.Config), addonInputs(next.Config)) {
		return nil, nil
	}
	before, err := Sources(&head.Config)
	if err != nil {
		return nil, err
	}
	after, err := Sources(&next.Config)
	if err != nil {
		return nil, err
	}
	var names, problems []string
	for _, name := range slices.Sorted(maps.Keys(after)) {
		changed := after[name].Inputs != before[name].Inputs
		if changed || whole {
			names = append(names, name)
		}
		if !changed {
			continue
		}
		spec, err := d.Loader.Load(ctx, after[name])
		if err != nil {
			return nil, err
		}
		if spec.Error != "" {
			problems = append(problems, "add-on "+name+": "+spec.Error)
		}
	}
	if len(problems) > 0 {
		return nil, &Refusal{strings.Join(problems, "\n")}
	}
	for name := range before {
		if _, stays := after[name]; !stays {
			names = append(names, name)
		}
	}
	return names, nil
}

// addonInputs blanks what no add-on depends on.
func addonInputs(c config.Cluster) config.Cluster {
	c.APIServer, c.ControllerManager, c.Scheduler = config.APIServer{}, config.Component{}, config.Component{}
	c.Etcd, c.Rollout = config.Etcd{}, config.Rollout{}
	return c
}
