// Package builtin renders the add-ons that ship with skeg. It is pure: a configuration in, YAML text out.
package builtin

import (
	"crypto/sha256"
	"embed"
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
}

// Render returns the YAML of every built-in add-on by name, enabled or not, and without the operator's patches.
func Render(c *config.Cluster) (map[string]string, error) {
	v, err := valuesOf(c)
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

// DNSAddress returns the address of the kube-dns Service in a service subnet: by convention the tenth.
func DNSAddress(subnet config.Subnet) (netip.Addr, error) {
	address := subnet.Masked().Addr()
	for range 10 {
		address = address.Next()
	}
	if !subnet.Contains(address) {
		return netip.Addr{}, fmt.Errorf("the service subnet %s has no tenth address for DNS: use a larger one", subnet)
	}
	return address, nil
}

func valuesOf(c *config.Cluster) (values, error) {
	if len(c.Network.ServiceSubnets) == 0 {
		return values{}, errors.New("network.serviceSubnets is empty")
	}
	// A Corefile has no quoting that would keep another character harmless.
	if domain := c.Network.DNSDomain; domain == "" || strings.Trim(strings.ToLower(domain), "abcdefghijklmnopqrstuvwxyz0123456789-.") != "" {
		return values{}, fmt.Errorf("network.dnsDomain %q is not a domain name", domain)
	}
	repository, version := c.Kubernetes.ImageRepository, c.Kubernetes.Version
	v := values{
		Endpoint:   c.Endpoint,
		AnyAddress: netip.IPv4Unspecified().String(),
		ProxyImage: kube.Image(repository, "kube-proxy", c.Proxy.Image, "v"+version.String()),
		DNSImage:   kube.Image(repository, "coredns/coredns", c.CoreDNS.Image, kube.CoreDNSVersion(kube.MinorOf(version))),
		DNSDomain:  c.Network.DNSDomain,
	}
	if c.Network.ServiceSubnets[0].Addr().Is6() {
		v.AnyAddress = netip.IPv6Unspecified().String()
	}
	for _, subnet := range c.Network.ServiceSubnets {
		address, err := DNSAddress(subnet)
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
	return v, nil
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
