package pki

import (
	"fmt"
	"time"

	"sigs.k8s.io/yaml"
)

// AdminKubeconfig returns a self-contained kubeconfig for user, a member of AdminGroup. Its context is "admin@NAME".
func AdminKubeconfig(keys Keys, clusterName, endpoint, user string, ttl time.Duration, now time.Time) ([]byte, error) {
	request := Request{CommonName: user, Organizations: []string{AdminGroup}, Client: true, Lifetime: ttl}
	roots := keys.Lasting()
	pair, err := Issue(roots.Kubernetes, request, now)
	if err != nil {
		return nil, err
	}
	return encodeKubeconfig(
		clusterName, kubeconfigCluster{Server: endpoint, CA: []byte(keys.Bundle(CA))},
		"admin", kubeconfigUser{Cert: []byte(pair.Cert + roots.Chain(CA)), Key: []byte(pair.Key)},
	)
}

// These types cover the small part of the kubeconfig format that is needed. client-go's types would add megabytes to a binary.
type (
	kubeconfig struct {
		APIVersion     string            `json:"apiVersion"`
		Kind           string            `json:"kind"`
		Clusters       []kubeconfigEntry `json:"clusters"`
		Users          []kubeconfigEntry `json:"users"`
		Contexts       []kubeconfigEntry `json:"contexts"`
		CurrentContext string            `json:"current-context"`
	}
	kubeconfigEntry struct {
		Name    string             `json:"name"`
		Cluster *kubeconfigCluster `json:"cluster,omitempty"`
		User    *kubeconfigUser    `json:"user,omitempty"`
		Context *kubeconfigContext `json:"context,omitempty"`
	}
	kubeconfigCluster struct {
		Server string `json:"server"`
		CA     []byte `json:"certificate-authority-data,omitempty"`
		CAFile File   `json:"certificate-authority,omitempty"`
	}
	kubeconfigUser struct {
		Cert      []byte `json:"client-certificate-data,omitempty"`
		Key       []byte `json:"client-key-data,omitempty"`
		CertFile  File   `json:"client-certificate,omitempty"`
		KeyFile   File   `json:"client-key,omitempty"`
		TokenFile File   `json:"tokenFile,omitempty"`
	}
	kubeconfigContext struct {
		Cluster string `json:"cluster"`
		User    string `json:"user"`
	}
)

func encodeKubeconfig(clusterName string, cluster kubeconfigCluster, userName string, user kubeconfigUser) ([]byte, error) {
	// The user's entry names the cluster too, so that the kubeconfigs of several clusters can be merged.
	name := userName + "@" + clusterName
	text, err := yaml.Marshal(kubeconfig{
		APIVersion:     "v1",
		Kind:           "Config",
		Clusters:       []kubeconfigEntry{{Name: clusterName, Cluster: &cluster}},
		Users:          []kubeconfigEntry{{Name: name, User: &user}},
		Contexts:       []kubeconfigEntry{{Name: name, Context: &kubeconfigContext{Cluster: clusterName, User: name}}},
		CurrentContext: name,
	})
	if err != nil {
		return nil, fmt.Errorf("encode kubeconfig: %w", err)
	}
	return text, nil
}
