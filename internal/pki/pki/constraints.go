package pki

import (
	"cmp"
	"crypto/x509"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/skeg-project/skeg/pkg/config"
)

// CheckNames fails if the name constraints of an operator's CA forbid a name or an address in a control-plane node's certificates.
func (r Roots) CheckNames(cluster *config.Cluster, node Node, overrides config.Overrides, now time.Time) error {
	if !slices.ContainsFunc(ownCAs, r.constrained) {
		return nil
	}
	node.Balancer = cmp.Or(node.Balancer, node.Address) // a balancer that is not known adds no host
	specs, err := leafSpecs(cluster, node, overrides)
	if err != nil {
		return err
	}
	for _, name := range ownCAs {
		var hosts []string
		for _, spec := range specs {
			if spec.issuer == name {
				hosts = append(hosts, spec.request.SANs...)
			}
		}
		err = errors.Join(err, r.CheckHosts(name, hosts, now))
	}
	return err
}

// CheckHosts fails if the name constraints of a CA, or of one above it, forbid any of the names and addresses.
func (r Roots) CheckHosts(name Name, hosts []string, now time.Time) error {
	if !r.constrained(name) {
		return nil
	}
	key, err := parseKey(r.Authority(name).Key)
	if err != nil {
		return err
	}
	ca := ownCA{chain: r.certificates(name), key: key}
	permits := func(hosts ...string) bool { return ca.try(server("trial", hosts), now) == nil }
	if !permits() || permits(hosts...) { // a CA that has expired is not this check's concern
		return nil
	}
	forbidden := slices.DeleteFunc(slices.Compact(slices.Sorted(slices.Values(hosts))), func(host string) bool { return permits(host) })
	return fmt.Errorf("%s: the CA's name constraints forbid %s, which skeg's certificates need", name.certFile(), strings.Join(forbidden, ", "))
}

func (r Roots) constrained(name Name) bool {
	return slices.ContainsFunc(r.certificates(name), func(c *x509.Certificate) bool {
		return len(c.PermittedDNSDomains)+len(c.ExcludedDNSDomains)+len(c.PermittedIPRanges)+len(c.ExcludedIPRanges) > 0
	})
}
