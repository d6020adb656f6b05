package configdoc

import (
	"crypto/sha256"
	"strings"

	"github.com/aymanbagabas/go-udiff"
)

// The placeholders for text that may be secret.
const (
	maskedValue   = "(hidden)"
	maskedChange  = "(hidden, changed)"
	maskedSection = "# (hidden: not a readable document)\n"
)

// Diff returns the unified diff of two texts, or "" if they are equal. The values under env, extraFiles, inline, patches,
// helm.values and staticPodURLHeader are hidden, and so are S3 keys and credentials in URLs. A hidden value that has changed is marked as
// changed, without a hash from which the value could be guessed. For a user with the reader role, Mask both texts first.
func Diff(old, next []byte) string { return DiffDocuments(Source{Text: old}, Source{Text: next}) }

// DiffDocuments is Diff for documents that have the values of their references. It also marks a reference whose value has changed.
func DiffDocuments(old, next Source) string {
	before := masker{source: old, seen: fingerprints{}}
	after := masker{source: next, seen: fingerprints{}, earlier: before.seen}
	return udiff.Unified("current", "new", before.text(), after.text())
}

// fingerprints tell whether the hidden value at a path has changed.
type fingerprints map[string][sha256.Size]byte

type masker struct {
	source        Source
	seen, earlier fingerprints
}

func (m masker) text() string {
	parts, err := sections(m.source)
	if err != nil {
		return maskedSection
	}
	var out []string
	for _, part := range parts {
		if len(part.Text) > 0 {
			out = append(out, m.section(part))
		}
	}
	return strings.Join(out, "---\n")
}

func (m masker) section(src Source) string {
	if blank(src.Text) {
		return string(src.Text)
	}
	doc, err := parseOne(src)
	if err != nil {
		return maskedSection
	}
	if root := m.mask(doc.root, path{doc.root.textOf("kind")}); !same(root, doc.root) {
		if src, err = doc.rewrite(root); err != nil {
			return maskedSection
		}
	}
	return string(src.Text)
}

func (m masker) mask(n *node, p path) *node {
	out := n.clone()
	for i, item := range n.items {
		if name := item.textOf("name"); name != "" {
			out.items[i] = m.mask(item, p.to(name))
		} else {
			out.items[i] = m.mask(item, p.index(i))
		}
	}
	for i, f := range n.fields {
		switch key := f.key.text; {
		case f.value.isEmpty():
		case (key == "env" || key == "extraFiles") && f.value.isMapping():
			hidden := f.value.clone()
			for j, inner := range hidden.fields {
				hidden.fields[j].value = m.hideValue(inner.value, p.to(key, inner.key.text))
			}
			out.fields[i].value = hidden
		case key == "env" || key == "extraFiles" || key == "inline" || key == "patches" || key == "staticPodURLHeader",
			key == "config" && strings.Contains(f.value.text, "staticPodURLHeader"):
			out.fields[i].value = m.hide(f.value, p.to(key))
		case key == fieldAccessKeyID || key == fieldSecretKey || key == fieldCA && looksLikeReference(f.value):
			out.fields[i].value = m.hideValue(f.value, p.to(key))
		case key == "values" && p[len(p)-1] == "helm":
			out.fields[i].value = mapLeaves(f.value, p.to(key), m.hideValue)
		case key == "url" || key == "repo" || key == "staticPodURL":
			out.fields[i].value = m.hideCredentials(f.value, p.to(key))
		default:
			out.fields[i].value = m.mask(f.value, p.to(key))
		}
	}
	return out
}

// hideValue hides a value, unless it is a reference, which holds no secret.
func (m masker) hideValue(n *node, p path) *node {
	ref, ok := referenceOf(n)
	if !ok {
		if p[1] == "addons" {
			return newString(m.placeholder(appendTree(nil, n, appendValue), p), n.at) // a chart can tell 2 from "2"
		}
		return m.hide(n, p)
	}
	if s, ok := slotAt(p[1:]); ok {
		if value, known := m.source.value(binding{s, ref}); known && m.placeholder([]byte(value), p) == maskedChange {
			return n.with("value", newString(maskedChange, n.at))
		}
	}
	return n
}

func (m masker) hideCredentials(n *node, p path) *node {
	masked := maskURL(n.text)
	if masked == n.text || strings.Contains(n.text, maskPlaceholder) {
		return n
	}
	return newString(strings.ReplaceAll(masked, maskPlaceholder, m.placeholder([]byte(n.text), p)), n.at)
}

func (m masker) hide(n *node, p path) *node {
	value := []byte(n.text)
	if !n.isScalar() {
		value = appendJSON(nil, n)
	}
	return newString(m.placeholder(value, p), n.at)
}

// placeholder records the value at p, and returns the text that stands for it.
func (m masker) placeholder(value []byte, p path) string {
	key, sum := strings.Join(p, "\x00"), sha256.Sum256(value)
	m.seen[key] = sum
	if earlier, ok := m.earlier[key]; ok && earlier != sum {
		return maskedChange
	}
	return maskedValue
}
