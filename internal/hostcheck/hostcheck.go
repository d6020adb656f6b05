// Package hostcheck finds out whether a machine is fit to be a node, before anything on it has been changed.
//
// It only reads: /proc, /sys, the kernel's list of modules, the clock, and what the container runtime says of itself.
package hostcheck

import (
	"context"
	"encoding/json"
	"fmt"
	"os"
	"os/exec"
	"time"

	"github.com/skeg-project/skeg/pkg/config"
)

// Options say what the machine is to run.
type Options struct {
	Node    *config.Node
	Version config.Version
	// Kubelet is the user's part of the KubeletConfiguration.
	Kubelet config.JSON
	// ClusterTime is what the cluster's clock read a moment ago, or zero if that is unknown.
	ClusterTime time.Time
}

// Report lists all that was found, each with its remedy. A node with Problems would not work; one with Warnings may.
type Report struct {
	Problems, Warnings []string
}

// Run checks this machine. Ports are left to the caller.
func Run(ctx context.Context, options Options) Report {
	return host{root: os.DirFS("/"), uid: os.Geteuid(), lookPath: exec.LookPath, now: time.Now(), synchronised: clockSynchronised}.run(ctx, options)
}

// kubeletConfig is the part of a KubeletConfiguration that makes demands on the host.
type kubeletConfig struct {
	CgroupDriver string `json:"cgroupDriver"`
	FailSwapOn   bool   `json:"failSwapOn"`
	FailCgroupV1 bool   `json:"failCgroupV1"`
}

// The minors from which a kubelet behaves differently.
const (
	followsRuntimeDriver = 31
	refusesCgroupV1      = 35
)

type checker struct {
	host
	Options
	Report
	kubelet kubeletConfig
}

func (h host) run(ctx context.Context, options Options) Report {
	c := &checker{host: h, Options: options}
	c.checkClock()
	if !c.Node.RunsKubelet() {
		return c.Report
	}
	c.kubelet = kubeletConfig{CgroupDriver: "systemd", FailSwapOn: true, FailCgroupV1: c.Version.Minor >= refusesCgroupV1}
	if len(c.Kubelet) > 0 {
		if err := json.Unmarshal(c.Kubelet, &c.kubelet); err != nil {
			c.problem("kubelet.config cannot be read: %v; correct it in the Cluster document", err)
		}
	}
	if c.uid != 0 {
		c.problem("a kubelet needs root, and this is user %d; run skegd as root", c.uid)
	}
	c.checkRuntime(ctx)
	c.checkCgroups()
	c.checkSwap()
	c.checkSysctls()
	c.checkModules()
	c.checkPrograms()
	return c.Report
}

func (r *Report) problem(format string, args ...any) {
	r.Problems = append(r.Problems, fmt.Sprintf(format, args...))
}

func (r *Report) warn(format string, args ...any) {
	r.Warnings = append(r.Warnings, fmt.Sprintf(format, args...))
}
