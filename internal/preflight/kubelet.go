package preflight

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"

	"github.com/skeg-project/skeg/pkg/config"
)

// KubeletGates finds the feature gates in a KubeletConfiguration that binary does not know.
// It runs the kubelet only with --help.
func (c *Checker) KubeletGates(ctx context.Context, binary string, kubeletConfig config.JSON) ([]Finding, error) {
	var settings struct {
		FeatureGates map[string]*bool `json:"featureGates"`
	}
	if len(kubeletConfig) > 0 {
		if err := json.Unmarshal(kubeletConfig, &settings); err != nil {
			return nil, fmt.Errorf("reading kubelet.config: %w", err)
		}
	}
	gates := map[string]bool{}
	for gate, on := range settings.FeatureGates {
		if on != nil {
			gates[gate] = *on
		}
	}
	if len(gates) == 0 {
		return nil, nil
	}
	listed, err := c.vocabulary(ctx, binary)
	check := flagCheck{checker: c, component: config.ComponentKubelet, binary: binary, listed: listed}
	if err == nil {
		err = check.gates(ctx, gates, "kubelet.config.featureGates")
	}
	if err != nil {
		return nil, fmt.Errorf("checking the feature gates of the kubelet: %w", err)
	}
	return check.findings, nil
}

// tryBeside puts a question about a gate to the API server in a kubelet's directory. A release has one set of gates,
// and the kubelet judges them only when it starts. With no server to ask, the gate may be GA, and passes.
func (c *Checker) tryBeside(ctx context.Context, kubelet string, args ...string) (verdict, error) {
	server := filepath.Join(filepath.Dir(kubelet), string(config.ComponentAPIServer))
	if _, err := os.Stat(server); errors.Is(err, fs.ErrNotExist) {
		return accepted, nil
	}
	return c.try(ctx, server, args...)
}
