// Package builtin renders the add-ons that ship with skeg. It is pure: a configuration in, YAML text out.
package builtin

import (
	"crypto/sha256"
	"embed"
	"encoding/base64"
	"encoding/hex"
	"encoding/json"
	"errors"
	"fmt"
	"net/netip"
	"strings"
	"text/template"

	"github.com/skeg-project/skeg/internal/kube"
	"github.com/skeg-project/skeg/pkg/config"
)

// The names of the built-in add-ons.
const (
	Bootstrap = "bootstrap"
	Proxy     = "kube-proxy"
	CoreDNS   = "coredns"
)

// MemberBootstrappers is the group of the bootstrap tokens that skeg gives to its members' kubelets.
// It may ask for a certificate, but only skeg approves the request, having checked the name in it.
const MemberBootstrappers = "system:bootstrappers:skeg:members"

//go:embed templates
var files embed.FS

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

// Render returns the YAML of every built-in add-on by name, enabled or not, and without the operator's patches.
// ca is the certificate of the Kubernetes CA, in PEM.
func Render(c *config.Cluster, ca string) (map[string]string, error) {
	v, err := valuesOf(c, ca)
	if err != nil {
		return nil, fmt.Errorf("rendering the built-in add-ons: %w", err)
	}
	var templates *template.Template
	include := func(name string) (string, error) {
		var text strings.Builder
		err := templates.ExecuteTemplate(&text, name, v)
		return text.String(), err
	}
	templates, err = template.New("").Funcs(template.FuncMap{"include": include, "quote": quote, "hash": hash}).ParseFS(files, "templates/*")
	if err != nil {
		return nil, fmt.Errorf("reading the built-in add-ons: %w", err)
	}
	rendered := map[string]string{}
	for _, name := range []string{Bootstrap, Proxy, CoreDNS} {
		if rendered[name], err = include(name + ".yaml"); err != nil {
			return nil, fmt.Errorf("rendering add-on %s: %w", name, err)
		}
	}
	return rendered, nil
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

// quote writes text as a JSON string, which YAML reads too.
func quote(text string) (string, error) {
	quoted, err := json.Marshal(text)
	return string(quoted), err
}

func hash(texts ...string) string {
	sum := sha256.Sum256([]byte(strings.Join(texts, "\x00")))
	return hex.EncodeToString(sum[:])
}
