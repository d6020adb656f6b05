// Package builtin renders the add-ons that ship with skeg. It is pure: a configuration in, YAML text out.
package builtin

import (
	"crypto/sha256"
	"embed"
	"encoding/hex"
	"encoding/json"
	"fmt"
	"strings"
	"text/template"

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

// quote writes text as a JSON string, which YAML reads too.
func quote(text string) (string, error) {
	quoted, err := json.Marshal(text)
	return string(quoted), err
}

func hash(texts ...string) string {
	sum := sha256.Sum256([]byte(strings.Join(texts, "\x00")))
	return hex.EncodeToString(sum[:])
}
