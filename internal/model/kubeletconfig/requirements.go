package kubeletconfig

import (
	"cmp"
	"encoding/json"
	"fmt"
	"maps"
	"strconv"

	"github.com/skeg-project/skeg/internal/model/versions"
	"github.com/skeg-project/skeg/pkg/config"
)

const (
	driverFlag   = "cgroup-driver"
	cgroupV1Flag = "fail-cgroupv1"
	swapFlag     = "fail-swap-on"
)

// Requirements are the requirements that a kubelet has of its machine.
type Requirements struct {
	Version config.Version
	// CgroupDriver is the configured driver. The kubelet ignores it if FollowsRuntime is set and the runtime announces a driver.
	CgroupDriver             string
	FollowsRuntime           bool
	FailCgroupV1, FailSwapOn bool
}

// DriverWith returns the cgroup driver that the kubelet would use with a runtime.
func (d Requirements) DriverWith(runtime versions.Runtime) string {
	if d.FollowsRuntime && runtime.Announced {
		return runtime.CgroupDriver
	}
	return d.CgroupDriver
}

// HostFlags returns the flags in a kubelet's extraArgs that affect Requirements. A flag that is set to null has an empty value.
func HostFlags(args map[string]config.Arg) (flags map[string]string) {
	for _, name := range []string{driverFlag, cgroupV1Flag, swapFlag} {
		values, set := args[name]
		if !set {
			continue
		}
		if flags == nil {
			flags = map[string]string{}
		}
		if flags[name] = ""; len(values) > 0 {
			flags[name] = values[len(values)-1]
		}
	}
	return flags
}

// RequirementsOf computes a kubelet's Requirements from the operator's kubelet.config and from layers of HostFlags. Flags
// override the config, and later layers override earlier ones. On an error, the result reflects the fields that could
// be read.
func RequirementsOf(version config.Version, settings config.JSON, layers ...map[string]string) (Requirements, error) {
	const gate = "KubeletCgroupDriverFromCRI"
	minor := versions.MinorOf(version)
	// These are the kubelet's built-in defaults. They apply where the operator removes skeg's default with null.
	merged := struct {
		CgroupDriver string          `json:"cgroupDriver"`
		FailCgroupV1 bool            `json:"failCgroupV1"`
		FailSwapOn   bool            `json:"failSwapOn"`
		FeatureGates map[string]bool `json:"featureGates"`
	}{"cgroupfs", versions.NeedsCgroupV2(version), true, map[string]bool{gate: minor >= versions.FollowsRuntimeDriver}}
	decoded, err := decode(settings)
	text, _ := json.Marshal(Merge(defaults("", nil), decoded)) // what was decoded can be encoded again
	if err = cmp.Or(err, json.Unmarshal(text, &merged)); err != nil {
		err = fmt.Errorf("reading kubelet.config: %w", err)
	}

	flags := map[string]string{}
	for _, layer := range layers {
		maps.Copy(flags, layer)
	}
	boolean := func(flag string, otherwise bool) bool {
		if value, err := strconv.ParseBool(flags[flag]); err == nil {
			return value
		}
		return otherwise
	}
	return Requirements{
		Version: version, CgroupDriver: cmp.Or(flags[driverFlag], merged.CgroupDriver), FollowsRuntime: merged.FeatureGates[gate],
		FailCgroupV1: minor >= versions.HasFailCgroupV1 && boolean(cgroupV1Flag, merged.FailCgroupV1), FailSwapOn: boolean(swapFlag, merged.FailSwapOn),
	}, err
}
