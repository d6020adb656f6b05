package skegconfig

import (
	"bytes"
	"cmp"
	"encoding/base64"
	"fmt"
	"slices"
	"strings"
	"unicode"

	"go.yaml.in/yaml/v3"

	"github.com/skeg-project/skeg/internal/pki/credential"
	"github.com/skeg-project/skeg/pkg/client"
)

// Outcome says what Add did with a context.
type Outcome string

// The outcomes.
const (
	Added     Outcome = "added"
	Unchanged Outcome = "unchanged"
	// Renewed means that the context got a newer credential or more endpoints, for the same cluster, holder and role.
	Renewed  Outcome = "renewed"
	Replaced Outcome = "replaced"
)

// Addition is a context to add from another file.
type Addition struct {
	From    *File
	Context string
	// As is the context's name in the destination file.
	As string
	// Force replaces an existing context of that name even if the addition does not renew it.
	Force bool
}

// Add merges a context into the file. Unless Force is set, it refuses any change that would lose access to a cluster.
func (f *File) Add(a Addition) (Outcome, error) {
	if a.As == "" || strings.ContainsFunc(a.As, func(r rune) bool { return !unicode.IsPrint(r) || r == ' ' }) {
		return "", fmt.Errorf("%q cannot name a context: give one word with --name", a.As)
	}
	source, err := a.From.entry(a.Context)
	if err != nil {
		return "", err
	}
	incoming := a.From.Contexts[a.Context]
	if err := usable(incoming); err != nil {
		return "", fmt.Errorf("%s: context %s: %w", a.From.Name, a.Context, err)
	}
	existing, taken := f.Contexts[a.As]
	if !taken {
		set(f.contexts(), a.As, source)
		return Added, nil
	}
	target, err := f.entry(a.As)
	if err != nil {
		return "", err
	}
	reason := conflict(existing, incoming)
	switch {
	case reason == "":
		return renew(target, existing, incoming), nil
	case a.Force:
		set(f.contexts(), a.As, source)
		return Replaced, nil
	default:
		return "", fmt.Errorf("%s has a context %q already, %s: give the new one another --name, or replace that one with --force", f.Name, a.As, reason)
	}
}

func usable(context client.Context) error {
	c, err := client.New(context) // dials nothing
	if err != nil {
		return err
	}
	return c.Close()
}

// conflict describes what would be lost if incoming replaced existing. It returns "" if nothing would be lost.
func conflict(existing, incoming client.Context) string {
	old, _ := credential.Parse(existing.Crt) // an unreadable credential has no role, and is never renewed
	fresh, _ := credential.Parse(incoming.Crt)
	switch {
	case !shareCA(existing, incoming):
		return "for another cluster"
	case bytes.Equal(existing.Crt, incoming.Crt):
		return ""
	case old.Role == "":
		return "with another credential"
	case old.Name != fresh.Name || old.Role != fresh.Role:
		return fmt.Sprintf("for %s in the role %s", old.Name, old.Role)
	case old.Expires.After(fresh.Expires) && bytes.Equal(bytes.TrimSpace(existing.CA), bytes.TrimSpace(incoming.CA)):
		return "with a credential that lasts longer"
	default:
		return ""
	}
}

// renew copies the credential and any new endpoints into entry, and leaves its other fields unchanged.
func renew(entry *yaml.Node, existing, incoming client.Context) Outcome {
	endpoints := slices.Clone(existing.Endpoints)
	for _, endpoint := range incoming.Endpoints {
		if !slices.Contains(endpoints, endpoint) {
			endpoints = append(endpoints, endpoint)
		}
	}
	outcome := Unchanged
	if len(endpoints) > len(existing.Endpoints) {
		list := &yaml.Node{Kind: yaml.SequenceNode}
		for _, endpoint := range endpoints {
			list.Content = append(list.Content, text(endpoint))
		}
		set(entry, "endpoints", list)
		outcome = Renewed
	}
	if !bytes.Equal(existing.Crt, incoming.Crt) || !bytes.Equal(existing.Key, incoming.Key) {
		setCredential(entry, incoming)
		outcome = Renewed
	}
	return outcome
}

// shareCA reports whether two contexts are for one cluster. During a rotation, a context has two CAs.
func shareCA(a, b client.Context) bool {
	one, other := bytes.TrimSpace(a.CA), bytes.TrimSpace(b.CA)
	return len(one) > 0 && (bytes.Contains(one, other) || bytes.Contains(other, one))
}

// SetCredential replaces a context's CAs, certificate and key, and leaves its other fields unchanged.
func (f *File) SetCredential(name string, from client.Context) error {
	entry, err := f.entry(name)
	if err == nil {
		setCredential(entry, from)
	}
	return err
}

func setCredential(entry *yaml.Node, from client.Context) {
	set(entry, "ca", text(base64.StdEncoding.EncodeToString(from.CA)))
	set(entry, "crt", text(base64.StdEncoding.EncodeToString(from.Crt)))
	set(entry, "key", text(base64.StdEncoding.EncodeToString(from.Key)))
}

// Use makes a context the current one. It also accepts a context that was added after the file was read.
func (f *File) Use(name string) error {
	if _, err := f.Find(name); err != nil && lookup(f.contexts(), name) == nil {
		return err
	}
	set(f.root(), "context", text(name))
	return nil
}

// Remove deletes a context. Removing the current context leaves none current, so that the next command does not silently
// go to another cluster.
func (f *File) Remove(name string) error {
	if _, err := f.entry(name); err != nil {
		return err
	}
	unset(f.contexts(), name)
	if f.Context == name {
		set(f.root(), "context", text(""))
	}
	return nil
}

// entry returns the part of the document that holds a context.
func (f *File) entry(name string) (*yaml.Node, error) {
	if _, err := f.Find(name); err != nil {
		return nil, err
	}
	entry := lookup(f.contexts(), name)
	if entry == nil {
		return nil, fmt.Errorf("%s has the context %q by way of \"<<\": edit it by hand", f.Name, name)
	}
	return entry, nil
}

func (f *File) contexts() *yaml.Node {
	contexts := lookup(f.root(), "contexts")
	if contexts == nil || contexts.Kind != yaml.MappingNode {
		contexts = &yaml.Node{Kind: yaml.MappingNode}
		set(f.root(), "context", cmp.Or(lookup(f.root(), "context"), text("")))
		set(f.root(), "contexts", contexts)
	}
	return contexts
}
