package configdoc

import (
	"fmt"
	"maps"
	"unicode/utf8"

	"github.com/skeg-project/skeg/internal/pkg/reference"
	"github.com/skeg-project/skeg/internal/pkg/textfile"
	"github.com/skeg-project/skeg/pkg/config"
)

var errValuesTooLarge = fmt.Errorf("the values of the references are together larger than the limit of %s", textfile.FormatSize(MaxReferencedSize))

// binding is one reference in one slot. A stored value belongs to a binding and not to a reference, so no edit can move the
// value to a place where the editor could read it.
type binding struct {
	slot
	reference.Reference
}

// StoredCluster returns a stored Cluster document. Its references have the values in cluster, which was parsed from it.
func StoredCluster(name, text string, cluster *config.Cluster) Source {
	return stored(name, text, cluster.Component, cluster.Etcd.Snapshots.Upload)
}

// StoredNode is StoredCluster for a Node document.
func StoredNode(name, text string, machine *config.Node) Source {
	return stored(name, text, machine.Overrides.Component, config.Upload{})
}

func stored(name, text string, settings func(config.ComponentName) config.Component, upload config.Upload) Source {
	src := Source{Name: name, Text: []byte(text)}
	doc, err := parseOne(src)
	if err != nil {
		return src // whatever parses src next reports the problem
	}
	src.stored = map[binding]string{}
	for s, ref := range referencesIn(doc.root) {
		var table map[string]string
		switch s.table {
		case tableEnv:
			table = settings(componentKeys[s.component]).Env
		case tableFiles:
			table = settings(componentKeys[s.component]).ExtraFiles
		case tableUpload:
			table = uploadSlots(upload)
		}
		if value, ok := table[s.name]; ok {
			src.stored[binding{s, ref}] = value
		}
	}
	return src
}

// Replacing returns s as the successor of a stored document. A reference that s has no value for keeps its stored value, if old
// has the same reference in the same place.
func (s Source) Replacing(old Source) Source {
	s.stored = old.stored
	return s
}

// WithoutValues returns s for a caller that only checks it. A reference that has no value is then read as empty text, so the
// decoded document must not be stored or run.
func (s Source) WithoutValues() Source {
	s.valuesOptional = true
	return s
}

// SameValues reports whether two documents have the same references in the same places, with the same values.
func SameValues(a, b Source) bool { return maps.Equal(a.boundValues(), b.boundValues()) }

// KeptReferences returns the references of next that old has in all the same places. They need no new value.
func KeptReferences(old, next Source) map[reference.Reference]bool {
	kept, stored := map[reference.Reference]bool{}, old.boundValues()
	for b := range next.boundValues() {
		_, had := stored[b]
		soFar, seen := kept[b.Reference]
		kept[b.Reference] = had && (soFar || !seen)
	}
	return kept
}

func (s Source) boundValues() map[binding]string {
	doc, err := parseOne(s)
	if err != nil {
		return nil
	}
	values := map[binding]string{}
	for place, ref := range referencesIn(doc.root) {
		values[binding{place, ref}], _ = s.value(binding{place, ref})
	}
	return values
}

// withValuesOf returns s with the values of a patch, which take precedence.
func (s Source) withValuesOf(patch Source) Source {
	values := map[reference.Reference]string{}
	maps.Copy(values, s.Values)
	maps.Copy(values, patch.Values)
	if len(values) > 0 {
		s.Values = values
	}
	return s
}

// value returns the text that a reference stands for.
func (s Source) value(b binding) (string, bool) {
	value, given := s.Values[b.Reference]
	if !given {
		value, kept := s.stored[b]
		return value, kept
	}
	if b.table == tableUpload || b.table == tableEnv && b.FromFile != "" {
		value = reference.TrimLine(value)
	}
	return value, true
}

// checkValue refuses bytes that would be altered when they are sent or stored as text.
func checkValue(ref reference.Reference, value string) error {
	if !utf8.ValidString(value) {
		return fmt.Errorf("%s: the value is not UTF-8 text", ref)
	}
	return nil
}

// resolver replaces the references in a document's slots by their values.
type resolver struct {
	decoder
	source Source
	size   int
}

func (r *resolver) resolve(n *node, p path) *node {
	if !n.isMapping() || len(p) > maxSlotDepth {
		return n
	}
	if s, ok := slotAt(p); ok {
		return newString(r.text(n, s), n.at)
	}
	out := n.clone()
	for i, f := range n.fields {
		out.fields[i].value = r.resolve(f.value, p.to(f.key.text))
	}
	return out
}

func (r *resolver) text(n *node, s slot) string {
	ref, ok := r.decodeReference(n, s.path())
	if !ok {
		return ""
	}
	value, known := r.source.value(binding{s, ref})
	if !known && !r.source.valuesOptional {
		r.addf(n.at, s.path(), "no value was given for %s, and none is stored for it in this place", ref)
	}
	if err := checkValue(ref, value); err != nil {
		r.addf(n.at, s.path(), "%v", err)
	}
	before := r.size
	if r.size += len(value); r.size > MaxReferencedSize && before <= MaxReferencedSize {
		r.addf(n.at, s.path(), "%v", errValuesTooLarge)
	}
	return value
}
