package hostcheck

import (
	"context"
	"errors"

	"github.com/skeg-project/skeg/internal/cri"
)

// checkRuntime also settles which cgroup driver the kubelet will use.
func (c *checker) checkRuntime(ctx context.Context) {
	runtime, err := cri.Dial(c.Node.CRISocket)
	if err != nil {
		c.problem("criSocket: %v", err)
		return
	}
	defer runtime.Close()
	info, err := runtime.Info(ctx)
	switch {
	case errors.Is(err, cri.ErrUnimplemented):
		c.problem("the runtime at %s does not serve CRI v1; use containerd 1.6 or later, take \"cri\" out of disabled_plugins "+
			"in /etc/containerd/config.toml, and restart it", c.Node.CRISocket)
		return
	case err != nil:
		c.problem("%v; install and start containerd, or set criSocket in the Node document", err)
		return
	case info.NotReady != "":
		c.problem("%s %s is not ready (%s); see its log, as with `journalctl -u %[1]s`", info.Name, info.Version, info.NotReady)
	}
	switch {
	case info.Announced && c.Version.Minor >= followsRuntimeDriver:
		c.kubelet.CgroupDriver = info.CgroupDriver
	case info.CgroupDriver == "":
		c.warn("%s does not tell its cgroup driver; make sure that it is the kubelet's, %s", info.Name, c.kubelet.CgroupDriver)
	case info.CgroupDriver != c.kubelet.CgroupDriver:
		c.problem("%s uses the cgroup driver %s, and the kubelet would use %s; change the runtime's and restart it "+
			"(for containerd, SystemdCgroup = %t in /etc/containerd/config.toml), or set kubelet.config.cgroupDriver to %[2]s",
			info.Name, info.CgroupDriver, c.kubelet.CgroupDriver, c.kubelet.CgroupDriver == "systemd")
	}
}
