package configdoc

import (
	"maps"
	"slices"

	"github.com/skeg-project/skeg/pkg/config"
)

// MaskCluster returns c without the values that Mask hides. It does not modify the maps and slices of the caller's value.
func MaskCluster(c config.Cluster) config.Cluster {
	c.Endpoint = maskURL(c.Endpoint)
	maskComponents(&c.APIServer.Component, &c.ControllerManager, &c.Scheduler, &c.Etcd.Component)
	if upload := &c.Etcd.Snapshots.Upload; upload.AccessKeyID != "" || upload.SecretAccessKey != "" {
		upload.AccessKeyID, upload.SecretAccessKey = maskPlaceholder, maskPlaceholder
	}
	c.Pools = slices.Clone(c.Pools)
	for i := range c.Pools {
		own := &c.Pools[i].Kubelet
		own.Config, own.ExtraArgs = maskSettings(own.Config), maskArgs(own.ExtraArgs)
	}
	kubelet := &c.Kubelet
	kubelet.ExtraArgs, kubelet.ExtraFiles, kubelet.Env = maskArgs(kubelet.ExtraArgs), maskTexts(kubelet.ExtraFiles), maskTexts(kubelet.Env)
	kubelet.Config, c.Proxy.Config = maskSettings(kubelet.Config), maskSettings(c.Proxy.Config)
	c.Proxy.Patches, c.CoreDNS.Patches = maskPatches(c.Proxy.Patches), maskPatches(c.CoreDNS.Patches)
	checks := slices.Clone(c.Rollout.Checks.Items())
	for i := range checks {
		if checks[i].Each != "" {
			checks[i].Each = maskPlaceholder // it may compare an object with a secret
		}
	}
	c.Rollout.Checks = config.ListOf(checks...)
	c.Addons = slices.Clone(c.Addons)
	for i := range c.Addons {
		addon := &c.Addons[i]
		addon.URL, addon.Patches = maskURL(addon.URL), maskPatches(addon.Patches)
		addon.Helm.Repo, addon.Helm.Values = maskURL(addon.Helm.Repo), maskValues(addon.Helm.Values)
		if addon.Inline != "" {
			addon.Inline = maskPlaceholder
		}
	}
	return c
}

// MaskNode is MaskCluster for a Node.
func MaskNode(n config.Node) config.Node {
	o := &n.Overrides
	maskComponents(&o.APIServer, &o.ControllerManager, &o.Scheduler, &o.Etcd, &o.Kubelet)
	return n
}

func maskComponents(components ...*config.Component) {
	for _, c := range components {
		c.ExtraArgs, c.ExtraFiles, c.Env = maskArgs(c.ExtraArgs), maskTexts(c.ExtraFiles), maskTexts(c.Env)
	}
}

func maskArgs(args map[string]config.Arg) map[string]config.Arg {
	args = maps.Clone(args)
	for name, values := range args {
		if len(values) > 0 {
			args[name] = config.Arg{maskPlaceholder}
		}
	}
	return args
}

func maskTexts(texts map[string]string) map[string]string {
	texts = maps.Clone(texts)
	for name := range texts {
		texts[name] = maskPlaceholder
	}
	return texts
}

func maskPatches(patches []config.Patch) []config.Patch {
	if len(patches) == 0 {
		return patches
	}
	return []config.Patch{{Patch: appendString(nil, maskPlaceholder)}}
}

// maskValues masks helm.values whole if they cannot be read as a document, as when aliases have made them too large.
func maskValues(values config.JSON) config.JSON {
	if len(values) == 0 {
		return values
	}
	doc, err := parseOne(Source{Text: values})
	if err != nil {
		return appendString(nil, maskPlaceholder)
	}
	return appendJSON(nil, maskTree(doc.root, "values"))
}

func maskSettings(settings config.JSON) config.JSON {
	if len(settings) == 0 {
		return settings
	}
	return appendJSON(nil, maskTree(newString(string(settings), position{}), "config"))
}
