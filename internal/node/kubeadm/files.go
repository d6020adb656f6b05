package kubeadm

import (
	"cmp"
	"maps"
	"os"
	"path"
	"regexp"
	"slices"
	"strings"

	"github.com/skeg-project/skeg/internal/model/staticpod"
	"github.com/skeg-project/skeg/internal/node/statedir"
	"github.com/skeg-project/skeg/internal/pkg/reference"
	"github.com/skeg-project/skeg/internal/pki/pki"
	"github.com/skeg-project/skeg/pkg/config"
)

const (
	flexVolumeFlag = "flex-volume-plugin-dir"
	flexVolumeDir  = "/usr/libexec/kubernetes/kubelet-plugins/volume/exec"
	schedulerConf  = Dir + "/scheduler.conf"
)

// outputs are the flags that name a file which the component writes.
var outputs = []string{"audit-log-path", "log-file", "log-outputs", "write-config-to"}

// listItem matches each part of a value such as "sni.crt,sni.key:example.com" or "unix:///run/kms.sock".
var listItem = regexp.MustCompile(`[^,:=]+`)

// carryPaths returns a flag's value as skeg's pod needs it. A file that stands alone becomes one of the extraFiles, so that new nodes
// get it too. Whatever else the value names stays on the machine, and is mounted.
func (c *carrier) carryPaths(flag, value string) string {
	host, by := c.pod.onHost(value)
	if host == "" || !c.isFile(host) || slices.Contains(outputs, flag) {
		return c.keepPaths(value)
	}
	where := c.given[flag].where
	if path.Ext(host) == ".key" && slices.Contains(pki.RootKeysIn(c.Locate(PKIDir)), c.Locate(host)) {
		c.Refuse(where, "--%s names %s, which skeg keeps and rotates itself", flag, host)
	}
	text, err := c.text(host)
	source := host
	if c.name == config.ComponentScheduler && flag == "config" && strings.Contains(text, schedulerConf) {
		// A scheduler with this file ignores --kubeconfig.
		own := pki.SchedulerKubeconfig.Path(cmp.Or(c.facts.PKI, statedir.Dir(statedir.Default).PKI()))
		text, source = strings.ReplaceAll(text, schedulerConf, own), ""
		c.Differs(host, "the scheduler signs in with %s, which skeg renews", own)
	}
	beside := c.keepReferences(value, text, map[string]bool{host: true})
	if beside || err != nil || strings.TrimSpace(text) == "" || len(text) > reference.MaxSize {
		return c.keepPaths(value)
	}
	c.explained[by.path] = true
	name := c.fileName(flag, path.Base(host), text)
	c.ExtraFiles[name], c.sources[name] = text, source
	c.Differs(where, "%s reads skeg's copy of %s, so an edit of that file takes effect only when you apply the document again", c.name, host)
	return name
}

// fileName returns a name among the extraFiles that stands for no other file. Where the cluster has the same text, it is the cluster's.
func (c *carrier) fileName(flag, name, text string) string {
	shared := c.cluster.Component(c.name)
	for _, other := range shared.ExtraArgs[flag] {
		if has, found := shared.ExtraFiles[other]; found && sameText(has, text) {
			return other
		}
	}
	for {
		own, mine := c.ExtraFiles[name]
		_, theirs := shared.ExtraFiles[name]
		if (!mine || own == text) && (!theirs || slices.Contains(shared.ExtraArgs[flag], name)) {
			return name
		}
		name = flag + "-" + name
	}
}

// keepPaths mounts what a value names, and returns the value with the machine's paths, at which skeg's pod sees them.
func (c *carrier) keepPaths(value string) string {
	return listItem.ReplaceAllStringFunc(value, func(item string) string {
		host, by := c.pod.onHost(item)
		if host == "" {
			return item
		}
		c.keep(by)
		if by.host == by.path {
			return item
		}
		if strings.HasPrefix(item, "//") {
			return "//" + host // the rest of a URL
		}
		return host
	})
}

// keepReferences mounts the paths that the text of a file names, and those that these name in turn. It reports whether the file names
// one relative to itself, and so must stay where it is.
func (c *carrier) keepReferences(file, text string, seen map[string]bool) (beside bool) {
	var document any
	if decodeYAML([]byte(text), &document) != nil {
		return false
	}
	for _, value := range stringsIn(document) {
		named := from(path.Dir(file), strings.TrimPrefix(value, "unix://"))
		host, by := c.pod.onHost(named)
		relative := !path.IsAbs(strings.TrimPrefix(value, "unix://"))
		if host == "" || relative && !c.isFile(host) {
			continue
		}
		beside = beside || relative
		if !relative && by.host != by.path {
			c.Refuse(by.where, "%s names %s, which is the machine's %s; skeg mounts a directory at its own path, so make the two the same", file, named, host)
		}
		c.keep(by)
		if !seen[host] && c.isFile(host) {
			seen[host] = true
			inner, _ := c.text(host) // a file that is not text names nothing
			c.keepReferences(named, inner, seen)
		}
	}
	return beside
}

func stringsIn(value any) (all []string) {
	switch value := value.(type) {
	case string:
		return []string{value}
	case []any:
		for _, item := range value {
			all = append(all, stringsIn(item)...)
		}
	case object:
		for _, key := range slices.Sorted(maps.Keys(value)) {
			all = append(all, stringsIn(value[key])...)
		}
	}
	return all
}

// keep makes a mount one of the extraVolumes. Those are directories, so a file or a socket brings its directory.
func (c *carrier) keep(m mount) {
	c.explained[m.path] = true
	dir := m.host
	if c.exists(dir) && !c.isDir(dir) {
		dir = path.Dir(dir)
	}
	if i := slices.IndexFunc(c.ExtraVolumes, func(v config.Volume) bool { return v.Path == dir }); i >= 0 {
		c.ExtraVolumes[i].Writable = c.ExtraVolumes[i].Writable || m.writable
		return
	}
	c.ExtraVolumes = append(c.ExtraVolumes, config.Volume{Path: dir, Writable: m.writable})
	switch dir {
	case m.host:
	case "/", "/etc":
		c.Refuse(m.where, "skeg mounts only directories, and %s cannot replace the pod's own; move %s to a directory of its own", dir, m.host)
	default:
		c.Differs(m.where, "skeg mounts only directories, so the pod sees all of %s, and not only %s", dir, m.host)
	}
}

// isStock reports whether kubeadm mounts this without being asked, and skeg has something in its place.
func (c *carrier) isStock(m mount) bool {
	stock := slices.Concat(staticpod.TrustStores, []string{"/etc/pki", PKIDir, PKIDir + "/etcd", Dir + "/controller-manager.conf", schedulerConf, flexVolumeDir})
	return m.host == c.EtcdData || m.host == m.path && slices.Contains(stock, m.path)
}

// carryMounts deals with the mounts that no flag, variable or file has accounted for.
func (c *carrier) carryMounts() {
	drivers, _ := os.ReadDir(c.Locate(flexVolumeDir))
	for _, m := range c.pod.mounts {
		switch {
		case m.host == "":
			c.Refuse(m.where, "the volume at %s is no hostPath, and skeg's pod can have no other kind", m.path)
		case m.path == flexVolumeDir && len(drivers) > 0 && !c.given.has(flexVolumeFlag):
			c.ExtraArgs[flexVolumeFlag] = config.Arg{c.keepPaths(flexVolumeDir)}
		case c.explained[m.path] || c.isStock(m):
		case m.path == "/etc/localtime":
			c.Differs(m.where, "%s is not mounted, so the logs are in UTC", m.path)
		case m.host != m.path:
			c.Refuse(m.where, "the machine's %s is mounted at %s, and skeg mounts a directory only at its own path", m.host, m.path)
		default:
			c.keep(m)
		}
	}
}
