package sealed

import (
	"maps"
	"slices"
	"strings"

	"github.com/skeg-project/skeg/pkg/config"
)

// Adapt sets aside what would hold a copy up, or make it fail for no fault of the change. It changes no map or slice that c shares
// with another configuration.
func (r *Record) Adapt(c *config.Cluster) {
	setAside(r, &c.VIP, c.VIP.Address.IsValid(), "vip", "the copy has no network")
	setAside(r, &c.Pools, len(c.Pools) > 0, "pools", "the copy has no workers")
	setAside(r, &c.Rollout.Windows, len(c.Rollout.Windows.Items()) > 0, "rollout.windows", "the copy does not wait")
	setAside(r, &c.Rollout.Soak, c.Rollout.Soak > 0, "rollout.soak", "the copy does not wait")
	for _, check := range c.Rollout.Checks.Items() {
		r.Omissions.Add(CodeSetting, "check "+check.Name, "no workload runs in the copy")
	}
	c.Rollout.Checks = nil
	if c.Rollout.SkipProofs {
		r.Omissions.Add(CodeSetting, "rollout.skipProofs", "no step is proven, in the copy as in the cluster")
	}
	setAside(r, &c.Etcd.Snapshots.Upload, c.Etcd.Snapshots.Upload.URL != "", "etcd.snapshots.upload", "the copy uploads nothing")
	c.Etcd.Snapshots.Every = 0
	// An upgrade would wait for kube-proxy to be ready on each of the original's Nodes.
	setAside(r, &c.Proxy.Enabled, c.Proxy.Enabled, "proxy", "kube-proxy needs kubelets, so the copy leaves it as it is")

	for _, s := range sections(c) {
		s.ExtraArgs, s.ExtraFiles = maps.Clone(s.ExtraArgs), maps.Clone(s.ExtraFiles)
		for _, file := range s.nodeFiles() {
			if slices.Contains(r.MissingFiles, file.path) {
				r.Omissions.Add(CodeNodeFile, s.field(file.flag), file.path+" is on the nodes; --node-file gives the copy this machine's")
				delete(s.ExtraArgs, file.flag)
			}
		}
	}
	r.adaptAPIServer(section{"apiServer", &c.APIServer.Component})
}

func setAside[T any](r *Record, field *T, set bool, name, reason string) {
	if set {
		r.Omissions.Add(CodeSetting, name, reason)
	}
	var unset T
	*field = unset
}

// section is a component's part of the document.
type section struct {
	name string
	*config.Component
}

func sections(c *config.Cluster) []section {
	return []section{{"etcd", &c.Etcd.Component}, {"apiServer", &c.APIServer.Component}, {"controllerManager", &c.ControllerManager}, {"scheduler", &c.Scheduler}}
}

func (s section) field(flag string) string { return s.name + ".extraArgs." + flag }

// last returns the value of a flag that takes one.
func (s section) last(flag string) string {
	if values := s.ExtraArgs[flag]; len(values) > 0 {
		return values[len(values)-1]
	}
	return ""
}

// list returns the values of a flag that takes a list.
func (s section) list(flag string) []string {
	return strings.FieldsFunc(strings.Join(s.ExtraArgs[flag], ","), func(r rune) bool { return r == ',' })
}

// remove takes values out of a flag's list, and reports whether there were any. A flag with nothing left gets its default.
func (s section) remove(flag string, values ...string) bool {
	all := s.list(flag)
	kept := slices.DeleteFunc(slices.Clone(all), func(value string) bool { return slices.Contains(values, value) })
	switch len(kept) {
	case len(all):
		return false
	case 0:
		delete(s.ExtraArgs, flag)
	default:
		s.ExtraArgs[flag] = config.Arg{strings.Join(kept, ",")}
	}
	return true
}
