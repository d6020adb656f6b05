// Package hostcheck finds out whether a machine is fit to be a node, before anything on it has been changed.
//
// It only reads: /proc, /sys, the kernel's list of modules, the clock, and what the container runtime says of itself.
package hostcheck

import (
	"context"
	"encoding/json"
	"fmt"
	"io/fs"
	"os"
	"os/exec"
	"strings"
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

// host is all that the checks see of a machine, apart from its runtime.
type host struct {
	root         fs.FS
	uid          int
	lookPath     func(string) (string, error)
	now          time.Time
	synchronised func() bool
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

// read returns a file's trimmed text, and whether it could be read.
func (h host) read(path string) (string, bool) {
	data, err := fs.ReadFile(h.root, strings.TrimPrefix(path, "/"))
	return strings.TrimSpace(string(data)), err == nil
}

func (h host) exists(path string) bool {
	_, err := fs.Stat(h.root, strings.TrimPrefix(path, "/"))
	return err == nil
}

// table returns the fields of a file's lines that have at least the given number.
func (h host) table(path string, columns int) [][]string {
	text, _ := h.read(path)
	var rows [][]string
	for line := range strings.Lines(text) {
		if fields := strings.Fields(line); len(fields) >= columns {
			rows = append(rows, fields)
		}
	}
	return rows
}
