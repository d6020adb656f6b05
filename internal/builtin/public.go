package builtin

import (
	jsonpatch "github.com/evanphx/json-patch/v5"
	"sigs.k8s.io/yaml"

	"github.com/skeg-project/skeg/internal/kubeletconfig"
	"github.com/skeg-project/skeg/pkg/config"
)

// publicCluster returns what every node may know of the Cluster. Components' settings stay out:
// they may hold secrets, and a change to one must not touch an add-on.
func publicCluster(c *config.Cluster) (string, error) {
	text, err := yaml.Marshal(struct {
		APIVersion string            `json:"apiVersion"`
		Kind       config.Kind       `json:"kind"`
		Name       string            `json:"name"`
		Endpoint   string            `json:"endpoint"`
		Network    config.Network    `json:"network"`
		Kubernetes config.Kubernetes `json:"kubernetes"`
	}{config.APIVersion, config.KindCluster, c.Name, c.Endpoint, c.Network, c.Kubernetes})
	return string(text), err
}

// publicKubelet returns the shared KubeletConfiguration without the fields that may hold credentials.
func publicKubelet(c *config.Cluster) (string, error) {
	shared, err := kubeletconfig.Cluster(c)
	if err != nil {
		return "", err
	}
	if shared, err = jsonpatch.MergePatch(shared, []byte(`{"staticPodURL": null, "staticPodURLHeader": null}`)); err != nil {
		return "", err
	}
	text, err := yaml.JSONToYAML(shared)
	return string(text), err
}
