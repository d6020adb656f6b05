package configdoc

import (
	"reflect"
	"slices"
	"strings"
)

// The directive key of a merge patch, and its values.
const (
	directiveKey     = "$patch"
	directiveDelete  = "delete"
	directiveReplace = "replace"
)

// merger applies a merge patch. It follows the schema, so that it can tell the removal of a misspelt field from the
// removal of a field that is already absent.
type merger struct {
	*report
}

// merge returns old, which may be nil, with the patch applied. A nil result removes the value.
func (m merger) merge(old, patch *node, schema reflect.Type, p path) *node {
	switch {
	case patch.isNull():
		return nil
	case patch.isList():
		return m.mergeList(old, patch, schema, p)
	case !patch.isMapping():
		return patch
	}
	if directive := patch.get(directiveKey); directive != nil {
		switch patch = patch.without(directiveKey); directive.text {
		case directiveDelete:
			return nil
		case directiveReplace:
			old = nil
		default:
			m.addf(directive.at, p.to(directiveKey), "must be %s or %s", directiveDelete, directiveReplace)
		}
	}
	// A reference is one value, although it is written as a mapping.
	if schema.Kind() == reflect.String || schema == typeValues && (looksLikeReference(old) || looksLikeReference(patch)) {
		old = nil
	}
	return m.mergeFields(old, patch, schema, p)
}

func (m merger) mergeFields(old, patch *node, schema reflect.Type, p path) *node {
	out := patch.clone()
	out.fields = nil
	if old.isMapping() {
		out = old.clone()
		out.at = patch.at
	}
	identity := func(key *node) string { return key.text }
	if schema == typeArgs {
		identity = func(key *node) string { return flagName(key.text) }
		m.checkSpellings(patch, p)
	}
	index := make(map[string]int, len(out.fields))
	for i, f := range out.fields {
		index[identity(f.key)] = i
	}
	for _, f := range patch.fields {
		i, exists := index[identity(f.key)]
		if !exists {
			i, out.fields = len(out.fields), append(out.fields, field{key: f.key})
		}
		switch inner, ok := m.fieldSchema(schema, f, p); {
		case !ok:
		case (schema == typeArgs || schema == typeValues) && f.value.isNull():
			// Here null is a value, which removes a default of skeg or of the chart.
			out.fields[i].value = f.value
		default:
			out.fields[i].value = m.merge(out.fields[i].value, f.value, inner, p.to(f.key.text))
		}
	}
	out.fields = slices.DeleteFunc(out.fields, func(f field) bool { return f.value == nil })
	return out
}

// fieldSchema returns the type of a field. Below a map or a free-form value it accepts any key, and leaves the checks to
// the decoder.
func (m merger) fieldSchema(schema reflect.Type, f field, p path) (reflect.Type, bool) {
	if name, _, glued := strings.Cut(f.key.text, ":"); glued && f.value.isNull() && f.value.text == "" {
		m.addf(f.key.at, p.to(name), "put a space after the colon: YAML reads name:value as one word")
		return nil, false
	}
	switch {
	case schema == typeValues:
		return typeValues, true
	case schema == reflect.TypeFor[map[string]string]():
		return schema.Elem(), true
	case schemas()[schema] == nil:
		return typeJSON, true
	}
	target, ok := lookupField(schema, f.key, p, m.report)
	return target.Type, ok
}

// mergeList merges a list by name if its items have names. It replaces any other list and, as Helm does, every list in helm.values.
func (m merger) mergeList(old, patch *node, schema reflect.Type, p path) *node {
	if schema.Kind() == reflect.Pointer {
		schema = schema.Elem()
	}
	item := typeJSON
	if schema.Kind() == reflect.Slice && (schema.Elem() == typeAddon || schema.Elem() == typePool || schema.Elem() == typeCheck) {
		item = schema.Elem()
	} else if schema != typeJSON || patch.isEmpty() || !allNamed(patch.items) || !allNamed(old.list()) {
		for i, entry := range patch.items {
			if entry.get(directiveKey) != nil {
				m.addf(entry.at, p.index(i), "%s needs a list of named things: this list is replaced whole, so give the entries to keep", directiveKey)
			}
		}
		return patch
	}
	out := newList(patch.at)
	if old.isList() {
		out = old.clone()
	}
	out.at = patch.at
	index := make(map[string]int, len(out.items))
	for i, entry := range out.items {
		index[entry.textOf("name")] = i
	}
	seen := map[string]bool{}
	for i, entry := range patch.items {
		name := entry.textOf("name")
		if name == "" || seen[name] {
			m.addf(entry.at, p.index(i), "needs a name of its own: this list is merged by name")
			continue
		}
		seen[name] = true
		at, exists := index[name]
		if !exists {
			at, out.items = len(out.items), append(out.items, nil)
		}
		out.items[at] = m.merge(out.items[at], entry, item, p.index(i))
	}
	out.items = slices.DeleteFunc(out.items, func(entry *node) bool { return entry == nil })
	return out
}

func allNamed(items []*node) bool {
	return !slices.ContainsFunc(items, func(item *node) bool { return item.textOf("name") == "" })
}
