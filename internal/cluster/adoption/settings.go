package adoption

import (
	"cmp"
	"context"
	"net"
	"strings"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/yaml"

	"github.com/skeg-project/skeg/internal/k8s/client"
	"github.com/skeg-project/skeg/internal/model/versions"
	"github.com/skeg-project/skeg/internal/node/kubeadm"
	"github.com/skeg-project/skeg/pkg/config"
)

// kubeadm's ConfigMaps, and their keys.
const (
	kubeadmConfigMap = "kubeadm-config"
	kubeadmConfigKey = "ClusterConfiguration"
	kubeletConfigMap = "kubelet-config"
	kubeletConfigKey = "kubelet"
)

// clusterConfiguration reads kubeadm-config. server is the URL at which the API server was reached.
func (e *examination) clusterConfiguration(ctx context.Context, api *client.API, server string) error {
	var configMap *corev1.ConfigMap
	// This is the first request, and it may meet a moment in which another node changes hands.
	err := client.Retry(ctx, func() (err error) {
		configMap, err = api.ConfigMaps.In(metav1.NamespaceSystem).Get(ctx, kubeadmConfigMap)
		return err
	})
	var stored struct {
		ClusterName, ControlPlaneEndpoint, KubernetesVersion string
		Networking                                           struct{ DNSDomain, PodSubnet, ServiceSubnet string }
	}
	where, first := inSystem("ConfigMap", kubeadmConfigMap), e.machine.ControlPlane() && !e.Adopted
	switch {
	case err == nil:
		if err := yaml.Unmarshal([]byte(configMap.Data[kubeadmConfigKey]), &stored); err != nil && first {
			e.Refuse(where, "%s cannot be read: %v", kubeadmConfigKey, err)
		}
	case !apierrors.IsNotFound(err) && !apierrors.IsForbidden(err):
		return err
	case first:
		e.Refuse(where, "it is the only record of the cluster's endpoint and DNS domain: %v", err)
	}

	e.Name, e.Endpoint = cmp.Or(stored.ClusterName, "kubernetes"), server
	if host := stored.ControlPlaneEndpoint; host != "" {
		if _, _, err := net.SplitHostPort(host); err != nil {
			host = net.JoinHostPort(strings.Trim(host, "[]"), securePort(e.machine))
		}
		e.Endpoint = "https://" + host
	} else if e.machine.Address.IsValid() {
		e.Endpoint = advertised(e.machine)
	}

	believe := func(field, stored, running string) string {
		if first && running != "" && stored != "" && stored != running {
			e.Differs(where, "its %s is %s, and the manifests have %s, which skeg keeps", field, stored, running)
		}
		return cmp.Or(running, stored)
	}
	believe("kubernetesVersion", versions.TagVersion(":"+stored.KubernetesVersion), versions.TagVersion(imageOf(e.machine.Manifests[config.ComponentAPIServer])))
	e.Network = config.Network{
		DNSDomain:      cmp.Or(stored.Networking.DNSDomain, "cluster.local"),
		PodSubnets:     kubeadm.Subnets(believe("podSubnet", stored.Networking.PodSubnet, flag(e.machine, config.ComponentControllerManager, "cluster-cidr", ""))),
		ServiceSubnets: kubeadm.Subnets(believe("serviceSubnet", stored.Networking.ServiceSubnet, flag(e.machine, config.ComponentAPIServer, "service-cluster-ip-range", ""))),
	}
	return nil
}
