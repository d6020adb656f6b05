package configdoc

import (
	"slices"
	"strings"

	"github.com/skeg-project/skeg/internal/pkg/reference"
	"github.com/skeg-project/skeg/pkg/config"
)

// Use is a reference under env or extraFiles, and where it was written.
type Use struct {
	reference.Reference
	File string
	Line int
}

// References lists the references under env and extraFiles of a document, an overlay or a patch. It leaves malformed ones to
// validation. For the result of Overlay, each has its place in the base or overlay that wrote it.
func References(src Source) ([]Use, error) {
	var r report
	var uses []Use
	found := func(_ slot, ref reference.Reference, at position) { uses = append(uses, Use{ref, at.file, at.line}) }
	for _, doc := range parseAll(src, false, &r) {
		findReferences(doc.located(), nil, found)
		for _, op := range parseOperations(doc.root, &r) {
			if op.verb == verbAdd || op.verb == verbReplace {
				findReferences(op.value, op.path, found)
			}
		}
	}
	return uses, r.err()
}

// UsesReferences reports whether a document has a reference under env or extraFiles.
func UsesReferences(text []byte) bool {
	uses, _ := References(Source{Text: text}) // text that cannot be read uses nothing
	return len(uses) > 0
}

// ReadValues returns src with the Values that read gives for its References. A failure is reported at the reference's line.
func ReadValues(src Source, read func(reference.Reference) (string, error)) (Source, error) {
	uses, err := References(src)
	if err != nil || len(uses) == 0 {
		return src, err
	}
	var r report
	src.Values = map[reference.Reference]string{}
	size := 0
	for _, use := range uses {
		if _, done := src.Values[use.Reference]; done {
			continue
		}
		at := position{file: use.File, line: use.Line}
		value, err := read(use.Reference)
		src.Values[use.Reference] = value
		if err == nil {
			err = checkValue(use.Reference, value)
		}
		if err != nil {
			r.addf(at, nil, "%v", err)
		} else if size += len(value); size > MaxReferencedSize {
			r.addf(at, nil, "%v", errValuesTooLarge)
			break
		}
	}
	return src, r.err()
}

// slot is a place that takes a reference: one entry of a component's env or extraFiles, or a field of etcd.snapshots.upload.
type slot struct {
	// override is set for a slot of a Node document.
	override               bool
	component, table, name string
}

// The tables of a component whose entries are slots.
const (
	tableEnv   = "env"
	tableFiles = "extraFiles"
	// tableUpload stands for etcd.snapshots.upload, of which only some fields are slots.
	tableUpload = "upload"
)

// maxSlotDepth is the length of the longest path to a slot.
const maxSlotDepth = 4

func slotAt(p path) (s slot, ok bool) {
	if last := len(uploadPath); len(p) == last+1 && slices.Equal(p[:last], uploadPath) {
		_, ok = uploadSlots(config.Upload{})[p[last]]
		return slot{table: tableUpload, name: p[last]}, ok
	}
	if s.override = len(p) > 0 && p[0] == "overrides"; s.override {
		p = p[1:]
	}
	if len(p) != 3 {
		return slot{}, false
	}
	s.component, s.table, s.name = p[0], p[1], p[2]
	return s, componentKeys[s.component] != "" && (s.table == tableEnv || s.table == tableFiles)
}

func (s slot) path() path {
	if s.table == tableUpload {
		return uploadPath.to(s.name)
	}
	if s.override {
		return path{"overrides", s.component, s.table, s.name}
	}
	return path{s.component, s.table, s.name}
}

func referencesIn(root *node) map[slot]reference.Reference {
	all := map[slot]reference.Reference{}
	findReferences(root, nil, func(s slot, ref reference.Reference, _ position) { all[s] = ref })
	return all
}

// findReferences visits the references at or below n, which is the value at p.
func findReferences(n *node, p path, visit func(slot, reference.Reference, position)) {
	if n == nil || len(p) > maxSlotDepth+1 {
		return
	}
	if last := len(p) - 1; last > 0 {
		s, inSlot := slotAt(p[:last])
		if ref, ok := newReference(p[last], n); ok && inSlot {
			visit(s, ref, n.at)
		}
	}
	for _, f := range n.fields {
		findReferences(f.value, p.to(f.key.text), visit)
	}
}

// newReference reads the one field of a reference.
func newReference(key string, target *node) (reference.Reference, bool) {
	switch {
	case !target.isScalar() || appendValue(nil, target)[0] != '"' || !isPath(target.text):
	case key == reference.KeyFile:
		return reference.Reference{FromFile: target.text}, true
	case key == reference.KeyEnv && !strings.ContainsAny(target.text, "=$ "):
		return reference.Reference{FromEnv: target.text}, true
	}
	return reference.Reference{}, false
}

// referenceOf returns the reference that n is, if it is a well-formed one.
func referenceOf(n *node) (reference.Reference, bool) {
	if !n.isMapping() || len(n.fields) != 1 {
		return reference.Reference{}, false
	}
	return newReference(n.fields[0].key.text, n.fields[0].value)
}

// looksLikeReference matches a mapping that has the keys of a reference and no others.
func looksLikeReference(n *node) bool {
	return n.isMapping() && !n.isEmpty() && !slices.ContainsFunc(n.fields, func(f field) bool {
		return f.key.text != reference.KeyFile && f.key.text != reference.KeyEnv
	})
}

// decodeReference reads a mapping that must be a reference. Its messages quote nothing, in case a secret was put there by mistake.
func (d decoder) decodeReference(n *node, p path) (reference.Reference, bool) {
	ref, ok := referenceOf(n)
	switch {
	case ok:
	case !looksLikeReference(n):
		d.addf(n.at, p, "must be text, {fromFile: PATH} or {fromEnv: NAME}, not another mapping")
	case len(n.fields) > 1:
		d.addf(n.at, p, "has fromFile and fromEnv: a reference takes one")
	case n.get(reference.KeyFile) != nil:
		d.addf(n.at, p, "fromFile must be the path of a file, as text")
	default:
		d.addf(n.at, p, "fromEnv must be the name of a variable, such as API_TOKEN")
	}
	return ref, ok
}
