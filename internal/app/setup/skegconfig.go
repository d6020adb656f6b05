package setup

import (
	"net/netip"
	"time"

	skegv1 "github.com/skeg-project/skeg/api/skeg/v1"
	"github.com/skeg-project/skeg/internal/pkg/atomicfile"
	"github.com/skeg-project/skeg/internal/pki/credential"
	"github.com/skeg-project/skeg/internal/pki/pki"
	"github.com/skeg-project/skeg/pkg/client"
)

// AdminName is the user in the skegconfig that a new cluster comes with.
const AdminName = "admin"

// WriteSkegconfig issues an admin credential, and writes it to path as a skegconfig. talosctl requires a default node, so the
// file names AnyNode, which means whichever node answers.
func WriteSkegconfig(path string, keys pki.Keys, cluster string, endpoints ...netip.Addr) error {
	roots := keys.Lasting()
	pair, err := pki.Issue(roots.API, pki.Request{
		CommonName: AdminName, Organizations: []string{credential.Admin.Group()}, Client: true, Lifetime: credential.MaxLifetime,
	}, time.Now())
	if err != nil {
		return err
	}
	context := client.Context{CA: []byte(keys.Bundle(pki.SkegCA)), Crt: []byte(pair.Cert + roots.Chain(pki.SkegCA)), Key: []byte(pair.Key), Nodes: []string{skegv1.AnyNode}}
	for _, endpoint := range endpoints {
		context.Endpoints = append(context.Endpoints, endpoint.String())
	}
	text, err := client.Config{Context: cluster, Contexts: map[string]client.Context{cluster: context}}.Marshal()
	if err != nil {
		return err
	}
	return atomicfile.Write(path, text)
}
