package builtin

import (
	"encoding/base64"
	"errors"
	"fmt"
	"net/netip"
	"strings"

	"github.com/skeg-project/skeg/internal/kube"
	"github.com/skeg-project/skeg/pkg/config"
)

// values are what the templates may use. Templates pass each through quote, so that it stays one string.
type values struct {
	Endpoint     string
	PodSubnets   string
	AnyAddress   string
	ProxyImage   string
	DNSImage     string
	DNSDomain    string
	DNSAddresses []string
	// CA is in base64.
	CA string
	// Cluster and Kubelet are YAML.
	Cluster, Kubelet string
}

// ProxyImage returns the image that kube-proxy runs from.
func ProxyImage(c *config.Cluster) string {
	return kube.Image(c.Kubernetes.ImageRepository, "kube-proxy", c.Proxy.Image, "v"+c.Kubernetes.Version.String())
}

// DNSImage returns the image of CoreDNS.
func DNSImage(c *config.Cluster) string {
	return kube.Image(c.Kubernetes.ImageRepository, "coredns/coredns", c.CoreDNS.Image, kube.CoreDNSVersion(kube.MinorOf(c.Kubernetes.Version)))
}

func valuesOf(c *config.Cluster, ca string) (values, error) {
	if len(c.Network.ServiceSubnets) == 0 {
		return values{}, errors.New("network.serviceSubnets is empty")
	}
	// A Corefile has no quoting that would keep another character harmless.
	if domain := c.Network.DNSDomain; domain == "" || strings.Trim(strings.ToLower(domain), "abcdefghijklmnopqrstuvwxyz0123456789-.") != "" {
		return values{}, fmt.Errorf("network.dnsDomain %q is not a domain name", domain)
	}
	v := values{
		Endpoint:   c.Endpoint,
		AnyAddress: netip.IPv4Unspecified().String(),
		ProxyImage: ProxyImage(c),
		CA:         base64.StdEncoding.EncodeToString([]byte(ca)),
		DNSImage:   DNSImage(c),
		DNSDomain:  c.Network.DNSDomain,
	}
	if c.Network.ServiceSubnets[0].Addr().Is6() {
		v.AnyAddress = netip.IPv6Unspecified().String()
	}
	for _, subnet := range c.Network.ServiceSubnets {
		address, err := kube.DNSAddress(subnet)
		if err != nil {
			return values{}, err
		}
		v.DNSAddresses = append(v.DNSAddresses, address.String())
	}
	var podSubnets []string
	for _, subnet := range c.Network.PodSubnets {
		podSubnets = append(podSubnets, subnet.String())
	}
	v.PodSubnets = strings.Join(podSubnets, ",")
	var err error
	if v.Cluster, err = publicCluster(c); err != nil {
		return values{}, err
	}
	v.Kubelet, err = publicKubelet(c)
	return v, err
}
