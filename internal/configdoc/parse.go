package configdoc

import (
	"bytes"
	"encoding/json"
	"errors"
	"io"
	"regexp"
	"slices"
	"sort"
	"strings"

	"go.yaml.in/yaml/v3"
)

// document is a normalised text and its tree.
type document struct {
	Source
	root *node
	// comments holds what yaml attaches to the document as a whole.
	comments *yaml.Node
}

// parseOne parses a text that must hold exactly one document.
func parseOne(src Source) (*document, error) {
	var r report
	docs := parseAll(src, false, &r)
	switch {
	case len(r.problems) > 0:
		return nil, r.err()
	case len(docs) == 0:
		return nil, problemf(position{file: src.Name}, nil, "the document is empty")
	case len(docs) > 1:
		return nil, problemf(docs[1].root.at, nil, "a second document, where only one is expected")
	case !docs[0].root.isMapping():
		return nil, problemf(docs[0].root.at, nil, "a document must be a mapping, not %s", docs[0].root.shape())
	}
	return docs[0], nil
}

// parseAll returns the documents of a text that are readable and not empty.
func parseAll(src Source, isPatch bool, r *report) []*document {
	parts, err := sections(src)
	if bad, ok := errors.AsType[*Error](err); ok {
		r.problems = append(r.problems, bad.Problems...)
	}
	var docs []*document
	b := builder{report: r}
	for _, part := range parts {
		if blank(part.Text) || b.exhausted || r.full() {
			continue
		}
		b.origin = position{file: part.Name, line: part.Line}
		if isPatch {
			b.origin.patch = len(docs) + 1
		}
		if doc := b.parse(part); doc != nil && !doc.root.isNull() {
			docs = append(docs, doc)
		}
	}
	return docs
}

// builder turns YAML syntax into trees.
type builder struct {
	*report
	origin    position
	budget    budget
	exhausted bool
}

func (b *builder) position(line int) position {
	at := b.origin
	at.line += line
	return at
}

func (b *builder) parse(src Source) *document {
	text := tolerate(src.Text)
	syntax, err := parseYAML(text)
	if err != nil {
		line, cause := explainSyntax(text, err)
		b.addf(b.position(line), nil, "%s", cause)
		return nil
	}
	if len(syntax.Content) == 0 {
		return nil
	}
	root := b.build(syntax.Content[0], make(path, 0, MaxDepth))
	if b.exhausted {
		return nil
	}
	return &document{src, root, syntax}
}

// build expands one value. It uses p as a stack, so p must not be kept.
func (b *builder) build(syntax *yaml.Node, p path) *node {
	value := syntax
	if syntax.Kind == yaml.AliasNode {
		value = syntax.Alias
	}
	n := &node{
		kind: value.Kind, tag: value.ShortTag(), text: value.Value, style: value.Style,
		at: b.position(syntax.Line), syntax: syntax, borrowed: value != syntax,
	}
	if b.exhausted {
		return n
	}
	if err := b.budget.spend(n.text, len(p)); err != nil {
		b.exhausted = true
		b.addf(n.at, nil, "%v", err)
		return n
	}
	if b.origin.patch > 0 {
		n.style &^= yaml.FlowStyle // what a patch adds is written in block style
	}
	if n.style&yaml.TaggedStyle != 0 && !slices.Contains([]string{tagString, "!!map", "!!seq"}, n.tag) {
		b.addf(n.at, p, "YAML tags are not supported: put a value that starts with ! in quotes")
	}
	if n.isMapping() {
		b.buildFields(n, value.Content, p)
		return n
	}
	for i, item := range value.Content {
		n.items = append(n.items, b.build(item, append(p, indexStep(i))))
	}
	return n
}

func (b *builder) buildFields(n *node, content []*yaml.Node, p path) {
	lines := make(map[string]int, len(content)/2)
	var inherited []*node
	for i := 0; i+1 < len(content) && !b.exhausted; i += 2 {
		key := b.build(content[i], append(p, ""))
		value := b.build(content[i+1], append(p, key.text))
		first, duplicate := lines[key.text]
		switch {
		case key.kind != yaml.ScalarNode:
			b.addf(key.at, p, "a key must be text, not %s: is this a template that was not filled in?", key.shape())
		case duplicate:
			b.addf(key.at, p.to(key.text), "duplicate key: it is already set on line %d", first)
		case key.tag == tagMerge && value.isList():
			inherited, n.borrowed = value.items, true
		case key.tag == tagMerge:
			inherited, n.borrowed = []*node{value}, true
		default:
			n.fields = append(n.fields, field{key, value})
		}
		lines[key.text] = key.at.line
	}
	for _, parent := range inherited {
		if !parent.isMapping() {
			b.addf(parent.at, p, "<< takes a mapping or a list of mappings, not %s", parent.shape())
		}
		for _, f := range parent.fields {
			if _, set := lines[f.key.text]; !set {
				lines[f.key.text] = f.key.at.line
				n.fields = append(n.fields, f)
			}
		}
	}
}

// parseYAML parses one document, and refuses text after it, which yaml.Unmarshal would ignore.
func parseYAML(text []byte) (*yaml.Node, error) {
	decoder := yaml.NewDecoder(bytes.NewReader(text))
	var syntax, extra yaml.Node
	if err := decoder.Decode(&syntax); err != nil && !errors.Is(err, io.EOF) {
		return nil, err
	}
	if err := decoder.Decode(&extra); !errors.Is(err, io.EOF) {
		return nil, errors.New("unexpected text after the end of the document")
	}
	return &syntax, nil
}

var (
	jsonEscape   = regexp.MustCompile(`\\u[dD][89abAB][[:xdigit:]]{2}\\u[[:xdigit:]]{4}|\\.`)
	syntaxPrefix = regexp.MustCompile(`^yaml: (line \d+: )?`)
	strayTabs    = regexp.MustCompile(`(?m)^\t[ \t]*(#.*)?$`)
)

// tolerate rewrites, line for line, the valid input that the yaml library refuses:
// JSON's surrogate pairs, and a tab at the start of a line that holds no content.
func tolerate(text []byte) []byte {
	if bytes.Contains(text, []byte(`\`)) && json.Valid(text) {
		return jsonEscape.ReplaceAllFunc(text, func(escape []byte) []byte {
			var char string
			if string(escape) == `\/` || len(escape) > 2 {
				if json.Unmarshal([]byte(`"`+string(escape)+`"`), &char) == nil {
					return []byte(char)
				}
			}
			return escape
		})
	}
	if bytes.IndexByte(text, '\t') >= 0 {
		return strayTabs.ReplaceAll(text, []byte("$1"))
	}
	return text
}

const noBreakSpace = "\u00a0"

// explainSyntax finds the line at fault. The library names the start of the enclosing block, or no line at all,
// so this looks for the shortest run of lines that fails in the same way.
func explainSyntax(text []byte, failure error) (line int, cause string) {
	lines := slices.Collect(bytes.Lines(text))
	last := sort.Search(len(lines)-1, func(i int) bool {
		_, err := parseYAML(bytes.Join(lines[:i+1], nil))
		return err != nil && err.Error() == failure.Error()
	})
	cause = syntaxPrefix.ReplaceAllString(failure.Error(), "")
	content := bytes.TrimLeft(lines[last], " -")
	switch {
	case bytes.HasPrefix(content, []byte("\t")):
		cause = "a tab in the indentation: YAML is indented with spaces"
	case bytes.HasPrefix(content, []byte("```")):
		cause = "a Markdown code fence: remove the lines that start with ```"
	case bytes.Contains(lines[last], []byte(noBreakSpace)) || last > 0 && bytes.Contains(lines[last-1], []byte(noBreakSpace)):
		cause = "not valid YAML: this line or the one above has a no-break space, as text copied from a web page does; use plain spaces"
	case strings.HasPrefix(cause, "exceeded max depth"):
		cause = new(budget).spend("", MaxDepth+1).Error()
	case strings.HasPrefix(cause, "unknown anchor"): // the library would quote what may be a password
		cause = "an alias with no anchor: put a value that starts with * in quotes"
	case strings.Contains(cause, "expected alphabetic or numeric"):
		cause = "not valid YAML: put a value that starts with * or & in quotes"
	case strings.Contains(cause, "expected key"), strings.Contains(cause, "not allowed in this context"):
		cause = "not valid YAML: " + cause + "; check the indentation, and quote a value that contains \": \""
	default:
		cause = "not valid YAML: " + cause
	}
	return last + 1, cause
}
