package configdoc

import (
	"math"
	"slices"
	"strings"

	"go.yaml.in/yaml/v3"

	"github.com/skeg-project/skeg/internal/textfile"
)

// rewrite returns the document's text, changed to hold root.
//
// It prefers to change only the lines that must change. Where that cannot work, as in a JSON document or under an
// anchor that is used elsewhere, it writes the whole tree anew. Each result is read back before it is trusted.
func (d *document) rewrite(root *node) (Source, error) {
	lines := strings.Split(strings.TrimSuffix(string(d.Text), "\n"), "\n")
	s := splicer{encoder{indent: 2, comments: innerComments}}
	s.learnLayout(d.root)
	attempts := []func() ([]string, bool){
		func() ([]string, bool) { return s.block(span{lines, 0}, d.root, root) },
		func() ([]string, bool) { return s.with(allComments).document(d, root) },
		func() ([]string, bool) { return s.with(noComments).document(d, root) },
	}
	var failure error
	for _, attempt := range attempts {
		out, ok := attempt()
		if !ok {
			continue
		}
		result := Source{Name: d.Name, Text: []byte(strings.Join(out, "\n") + "\n"), Line: d.Line}
		if len(result.Text) > MaxSize {
			return Source{}, problemf(position{file: d.Name}, nil, "would grow larger than the limit of %s", textfile.FormatSize(MaxSize))
		}
		var check *document
		if check, failure = parseOne(result); failure == nil && same(check.root, root) {
			return result, nil
		}
	}
	if failure == nil {
		failure = problemf(root.at, nil, "the change cannot be written as YAML")
	}
	return Source{}, failure
}

// span is a run of a document's lines, and the number of lines before it.
type span struct {
	lines  []string
	offset int
}

// entry is one field or list item of a block.
type entry struct {
	field // key is nil in a list
	// lead is the blank lines and comments above the entry.
	lead []string
	body span
}

// splicer rewrites the entries of a block that have changed, and copies the lines of all others.
type splicer struct {
	encoder
}

func (n *node) isBlock() bool {
	return n.kind != yaml.ScalarNode && n.style&yaml.FlowStyle == 0 && !n.borrowed && !n.isEmpty()
}

// entries returns the fields of a mapping, or the items of a list as fields with no key.
func (n *node) entries() []field {
	if n.isMapping() {
		return n.fields
	}
	out := make([]field, len(n.items))
	for i, item := range n.items {
		out[i].value = item
	}
	return out
}

// identity is what an entry keeps through an edit: a field its key, a list item the syntax that it came from.
type identity struct {
	key    string
	syntax *yaml.Node
}

func (f field) identity() identity {
	if f.key != nil {
		return identity{key: f.key.text}
	}
	return identity{syntax: f.value.syntax}
}

// block returns the text of next, given the text of old.
func (s splicer) block(text span, old, next *node) ([]string, bool) {
	if !old.isBlock() || next.kind != old.kind || next.isEmpty() {
		return nil, false
	}
	entries, column, tail := cut(text, old)
	if entries == nil {
		return nil, false
	}
	wanted := next.entries()
	origins := match(entries, wanted)
	kept := make([]bool, len(entries))
	for _, i := range origins {
		if i >= 0 {
			kept[i] = true
		}
	}
	var out []string
	passed := 0
	// The comments above a removed entry stay: they may be about more than that entry.
	passRemoved := func() {
		for ; passed < len(entries) && !kept[passed]; passed++ {
			if slices.ContainsFunc(entries[passed].lead, isComment) {
				out = append(out, entries[passed].lead...)
			}
		}
	}
	for i, f := range wanted {
		passRemoved()
		lines, ok := []string(nil), false
		if origin := origins[i]; origin < 0 {
			lines, ok = s.entry(f, column)
		} else {
			out = append(out, entries[origin].lead...)
			lines, ok = s.change(entries[origin], f, column)
			for ; passed <= origin; passed++ {
				passRemoved()
			}
		}
		if !ok {
			return nil, false
		}
		out = append(out, lines...)
	}
	for ; passed < len(entries); passed++ {
		passRemoved()
	}
	return append(out, tail...), true
}

// match returns, for each wanted entry, the index of the old entry that it continues, or -1.
func match(entries []entry, wanted []field) []int {
	index := make(map[identity]int, len(entries))
	for i, e := range entries {
		index[e.identity()] = i
	}
	origins, taken := make([]int, len(wanted)), make([]bool, len(entries))
	for i, f := range wanted {
		origin, ok := index[f.identity()]
		if origins[i] = -1; ok && !taken[origin] {
			origins[i], taken[origin] = origin, true
		}
	}
	// A patch replaces a list with items of its own. Those that were there already keep their lines.
	values := map[string]int{}
	for i, e := range slices.Backward(entries) {
		if e.key == nil && !taken[i] {
			values[string(appendJSON(nil, e.value))] = i
		}
	}
	for i, f := range wanted {
		if origins[i] < 0 && len(values) > 0 {
			if origin, ok := values[string(appendJSON(nil, f.value))]; ok && !taken[origin] {
				origins[i], taken[origin] = origin, true
			}
		}
	}
	return origins
}

// change returns the text of an entry that now holds next.
func (s splicer) change(old entry, next field, column int) ([]string, bool) {
	if same(old.value, next.value) {
		return old.body.lines, true
	}
	if lines, ok := s.descend(old, next.value, column); ok {
		return lines, true
	}
	value := next.value.clone()
	if value.kind == old.value.kind && value.kind != yaml.ScalarNode {
		value.style = old.value.style
		if old.value.isEmpty() {
			value.style = 0
		}
	}
	lines, ok := s.entry(field{old.key, value}, column)
	if !ok {
		return nil, false
	}
	lines[0] += old.lineComment()
	return append(lines, old.looseComments()...), true
}

// looseComments returns the comment lines within an entry that belong to none of its values.
func (e entry) looseComments() []string {
	switch {
	case e.value.style&(yaml.LiteralStyle|yaml.FoldedStyle) != 0:
		return nil // they are its text
	case !e.value.isBlock():
		_, below := trimComments(e.body.lines, math.MaxInt)
		return below
	}
	entries, _, tail := cut(span{e.body.lines[1:], e.body.offset + 1}, e.value)
	var out []string
	for _, inner := range entries {
		out = append(out, inner.lead...)
	}
	return slices.DeleteFunc(append(out, tail...), func(line string) bool { return !isComment(line) })
}

// descend rewrites within an entry whose value is itself a block.
func (s splicer) descend(old entry, next *node, column int) ([]string, bool) {
	first := old.body.lines[0]
	if old.key != nil || old.value.syntax.Line > old.body.offset+1 {
		inner, ok := s.block(span{old.body.lines[1:], old.body.offset + 1}, old.value, next)
		return append([]string{first}, inner...), ok
	}
	// The item starts on the line of its dash, which is set aside and then given to whichever line comes first.
	lines := slices.Clone(old.body.lines)
	lines[0] = first[:column] + " " + first[column+1:]
	inner, ok := s.block(span{lines, old.body.offset}, old.value, next)
	i := slices.IndexFunc(inner, isContent)
	if !ok || i < 0 || indentation(inner[i]) <= column {
		return nil, false
	}
	inner[i] = inner[i][:column] + "-" + inner[i][column+1:]
	return inner, true
}

// lineComment returns the comment at the end of the entry's first or last line, with the space before it.
func (e entry) lineComment() string {
	for _, n := range []*node{e.key, e.value} {
		if n == nil || n.syntax.LineComment == "" {
			continue
		}
		for _, line := range e.body.lines {
			if code, ok := strings.CutSuffix(line, n.syntax.LineComment); ok && strings.HasSuffix(code, " ") {
				return line[len(strings.TrimRight(code, " ")):]
			}
		}
		return " " + strings.ReplaceAll(n.syntax.LineComment, "\n", " ")
	}
	return ""
}

// cut divides the text of a block into its entries and what follows them. It returns no entries if it cannot.
func cut(text span, block *node) (entries []entry, column int, tail []string) {
	first := slices.IndexFunc(text.lines, isContent)
	if first < 0 {
		return nil, 0, nil
	}
	column = indentation(text.lines[first])
	fields := block.entries()
	var starts []int
	for i, f := range fields {
		start := f.value.syntax.Line - 1 - text.offset
		if f.key != nil {
			start = f.key.syntax.Line - 1 - text.offset
		}
		if start >= len(text.lines) {
			return nil, 0, nil
		}
		for f.key == nil && start >= 0 && !hasDash(text.lines[start], column) {
			start--
		}
		if start < first || i > 0 && start <= starts[i-1] {
			return nil, 0, nil
		}
		starts = append(starts, start)
	}
	starts = append(starts, len(text.lines))
	tail = text.lines[:starts[0]]
	for i, f := range fields {
		body, rest := trimComments(text.lines[starts[i]:starts[i+1]], column)
		entries, tail = append(entries, entry{f, tail, span{body, text.offset + starts[i]}}), rest
	}
	return entries, column, tail
}

// trimComments splits off the last lines that are blank, or comments that start at column or before it.
func trimComments(lines []string, column int) (body, rest []string) {
	end := len(lines)
	for end > 1 && !isContent(lines[end-1]) && (!isComment(lines[end-1]) || indentation(lines[end-1]) <= column) {
		end--
	}
	return lines[:end], lines[end:]
}

func indentation(line string) int { return len(line) - len(strings.TrimLeft(line, " ")) }
func isComment(line string) bool  { return strings.HasPrefix(strings.TrimLeft(line, " \t"), "#") }
func isContent(line string) bool  { return strings.TrimLeft(line, " \t") != "" && !isComment(line) }

func hasDash(line string, column int) bool {
	return indentation(line) == column && strings.HasPrefix(line[column:], "-")
}
