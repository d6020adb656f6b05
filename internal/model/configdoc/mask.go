package configdoc

import (
	"net/url"
	"slices"
	"strings"

	"go.yaml.in/yaml/v3"

	"github.com/skeg-project/skeg/pkg/config"
)

const (
	// maskPlaceholder replaces the values that the reader role may not see. A document that contains it is refused.
	maskPlaceholder = "(masked by skeg)"
	// maskedKey marks every masked document. Even a document without secret values has lost its comments, and must not be
	// applied.
	maskedKey = "masked"
)

// Mask returns a Cluster or Node document, or a file with both, as the reader role may see it: without comments, and
// without the values that may be secret. Invalid text is masked whole. Parsing refuses the result.
func Mask(text []byte) []byte {
	const unreadable = maskedKey + ": " + maskPlaceholder + " # not a valid document, so nothing of it is shown\n"
	var r report
	var out []string
	for _, doc := range parseAll(Source{Text: text}, false, &r) {
		c := checker{root: doc.root, src: doc.WithoutValues()}
		switch doc.kind(&c.report) {
		case config.KindCluster:
			c.cluster()
		case config.KindNode:
			c.nodeDocument()
		}
		if c.err() != nil {
			return []byte(unreadable)
		}
		root := maskTree(doc.root, "")
		root.fields = slices.Insert(root.fields, 0, field{newString(maskedKey, root.at), newString(maskPlaceholder, root.at)})
		e := encoder{indent: 2, comments: noComments}
		lines, ok := e.lines(e.syntax(root, true), 0)
		if !ok {
			return []byte(unreadable)
		}
		out = append(out, strings.Join(lines, "\n")+"\n")
	}
	if len(out) == 0 || r.err() != nil {
		return []byte(unreadable)
	}
	return []byte(strings.Join(out, "---\n"))
}

// maskTree masks the value of a field. It decides by the field's name alone, wherever the field occurs, and so may mask
// more than is needed.
func maskTree(n *node, key string) *node {
	hidden := newString(maskPlaceholder, n.at)
	if n.isEmpty() {
		return n.clone()
	}
	out := n.clone()
	switch key {
	case "inline", "patches", "staticPodURLHeader", "each", fieldAccessKeyID, fieldSecretKey:
		return hidden
	case "env", "extraFiles", "extraArgs":
		for i, f := range n.fields {
			if !f.value.isNull() {
				out.fields[i].value = hidden
			}
		}
		return out
	case "values":
		return mapLeaves(n, nil, func(*node, path) *node { return hidden })
	case "config":
		inner := decoder{new(report)}.unwrap(n, nil)
		if !inner.isMapping() {
			return hidden
		}
		return maskTree(inner, "")
	}
	if n.isScalar() && (key == "staticPodURL" || strings.Contains(n.text, "://")) {
		out.text = maskURL(n.text)
	}
	for i, item := range n.items {
		out.items[i] = maskTree(item, "")
	}
	for i, f := range n.fields {
		out.fields[i].value = maskTree(f.value, f.key.text)
	}
	return out
}

// mapLeaves replaces each scalar and reference in helm.values. It keeps the keys, and the values that are empty.
func mapLeaves(n *node, p path, replace func(*node, path) *node) *node {
	if n.isEmpty() {
		return n
	}
	if n.isScalar() || looksLikeReference(n) {
		return replace(n, p)
	}
	out := n.clone()
	for i, item := range n.items {
		out.items[i] = mapLeaves(item, p.index(i), replace)
	}
	for i, f := range n.fields {
		out.fields[i].value = mapLeaves(f.value, p.to(f.key.text), replace)
	}
	return out
}

// maskURL keeps the scheme, the host and the path.
func maskURL(text string) string {
	if !strings.ContainsAny(text, "@?#") || ociChart.MatchString(text) {
		return text
	}
	u, err := url.Parse(text)
	// url.Parse misreads a password with an unescaped '/', '?' or '#' as a host followed by a path, query or fragment.
	if err != nil || u.Host == "" || strings.Contains(u.Path+u.RawQuery+u.Fragment, "@") {
		return maskPlaceholder
	}
	out := u.Scheme + "://"
	if u.User != nil {
		out += maskPlaceholder + "@"
	}
	out += u.Host + u.EscapedPath()
	if u.RawQuery != "" || u.Fragment != "" {
		out += "?" + maskPlaceholder
	}
	return out
}

// refuseMasked reports a document that Mask made, or one that holds a masked value.
func (r *report) refuseMasked(root *node) bool {
	found := findPlaceholder(root)
	if found != nil {
		r.addf(found.at, nil, "this is a masked copy, which would replace real values with %q: get the configuration with an admin's credential", maskPlaceholder)
	}
	return found != nil
}

func findPlaceholder(n *node) *node {
	if n.kind == yaml.ScalarNode && strings.Contains(n.text, maskPlaceholder) {
		return n
	}
	for _, item := range n.items {
		if found := findPlaceholder(item); found != nil {
			return found
		}
	}
	for _, f := range n.fields {
		if found := findPlaceholder(f.value); found != nil {
			return found
		}
	}
	return nil
}
