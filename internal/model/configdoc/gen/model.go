package main

import (
	"cmp"
	"encoding"
	"errors"
	"fmt"
	"go/ast"
	"go/parser"
	"go/token"
	"path/filepath"
	"reflect"
	"regexp"
	"strings"

	"github.com/skeg-project/skeg/internal/model/configdoc"
	"github.com/skeg-project/skeg/pkg/config"
)

// field is a document, or one setting in it.
type field struct {
	name, meaning string
	typ           reflect.Type
	// preset is the default, if there is one worth showing.
	preset any
	enum   []string
	// fields are those of a mapping, or of each entry of a list.
	fields []field
}

// readDocuments describes both documents. The defaults are those that parsing fills in.
func readDocuments(dir string) ([]field, error) {
	s, err := readSource(dir)
	if err != nil {
		return nil, err
	}
	cluster, err := configdoc.ParseCluster(configdoc.Source{
		Text: []byte(header + "Cluster\nname: a\nendpoint: https://a\naddons: [{name: a, inline: a}]"),
	})
	if err != nil {
		return nil, err
	}
	cluster.Name, cluster.Endpoint, cluster.Addons[0].Name, cluster.Addons[0].Inline = "", "", "", ""
	node, err := configdoc.ParseNode(configdoc.Source{Text: []byte(header + "Node")})
	if err != nil {
		return nil, err
	}
	var documents []field
	for _, value := range []reflect.Value{reflect.ValueOf(*cluster), reflect.ValueOf(*node)} {
		t := value.Type()
		documents = append(documents, field{name: t.Name(), meaning: s.meanings[t.Name()], typ: t, fields: s.fields(value)})
	}
	return documents, errors.Join(s.missing...)
}

// source is what reflection cannot tell.
type source struct {
	// meanings are comments, by "Type" and "Type.Field".
	meanings map[string]string
	enums    map[string][]string
	missing  []error
}

func readSource(dir string) (*source, error) {
	names, err := filepath.Glob(filepath.Join(dir, "*.go"))
	if err != nil {
		return nil, err
	}
	s := &source{meanings: map[string]string{}, enums: map[string][]string{}}
	for _, name := range names {
		file, err := parser.ParseFile(token.NewFileSet(), name, nil, parser.ParseComments)
		if err != nil {
			return nil, err
		}
		for _, declaration := range file.Decls {
			if general, ok := declaration.(*ast.GenDecl); ok {
				s.declare(general)
			}
		}
	}
	return s, nil
}

func (s *source) declare(declaration *ast.GenDecl) {
	for _, spec := range declaration.Specs {
		switch spec := spec.(type) {
		case *ast.ValueSpec:
			if typ, ok := spec.Type.(*ast.Ident); ok && declaration.Tok == token.CONST {
				if literal, ok := spec.Values[0].(*ast.BasicLit); ok {
					s.enums[typ.Name] = append(s.enums[typ.Name], strings.Trim(literal.Value, `"`))
				}
			}
		case *ast.TypeSpec:
			s.meanings[spec.Name.Name] = meaning(spec.Name.Name, declaration.Doc)
			if structure, ok := spec.Type.(*ast.StructType); ok {
				for _, f := range structure.Fields.List {
					for _, name := range f.Names {
						s.meanings[spec.Name.Name+"."+name.Name] = meaning(name.Name, f.Doc)
					}
				}
			}
		}
	}
}

// meaning turns "Name is the host name." into "The host name."
func meaning(name string, comment *ast.CommentGroup) string {
	text := strings.Join(strings.Fields(comment.Text()), " ")
	for _, subject := range []string{name + " is ", name + " are ", name + " "} {
		if rest, ok := strings.CutPrefix(text, subject); ok {
			return strings.ToUpper(rest[:1]) + rest[1:]
		}
	}
	return ""
}

// fields leaves out apiVersion and kind, which are the same in every document of a kind.
func (s *source) fields(parent reflect.Value) (out []field) {
	for declared, value := range parent.Fields() {
		name, _, _ := strings.Cut(declared.Tag.Get("json"), ",")
		switch {
		case declared.Anonymous:
			out = append(out, s.fields(value)...)
		case name != "apiVersion" && declared.Type != reflect.TypeFor[config.Kind]():
			out = append(out, s.field(name, parent.Type().Name()+"."+declared.Name, value))
		}
	}
	return out
}

func (s *source) field(name, goName string, value reflect.Value) field {
	if value.Kind() == reflect.Pointer { // to a config.List, which has no default
		value = reflect.Zero(value.Type().Elem())
	}
	t := value.Type()
	f := field{name: name, meaning: cmp.Or(s.meanings[goName], s.meanings[t.Name()]), typ: t, enum: s.enums[t.Name()]}
	if f.meaning == "" {
		s.missing = append(s.missing, fmt.Errorf("config.%s needs a comment that starts with its name", goName))
	}
	switch {
	case isMapping(t):
		f.fields = s.fields(value)
	case t.Kind() == reflect.Slice && isMapping(t.Elem()):
		entry := reflect.Zero(t.Elem())
		if value.Len() > 0 {
			entry = value.Index(0)
		}
		f.fields = s.fields(entry)
	case value.IsZero() && t.Kind() != reflect.Bool:
	case t == reflect.TypeFor[config.Duration]():
		f.preset = idleUnits.ReplaceAllString(fmt.Sprint(value), "$1")
	default:
		f.preset = value.Interface()
	}
	return f
}

// idleUnits matches the end of "6h0m0s".
var idleUnits = regexp.MustCompile(`([hm])(0m)?0s$`)

func isMapping(t reflect.Type) bool {
	return t.Kind() == reflect.Struct && !t.Implements(reflect.TypeFor[encoding.TextMarshaler]())
}
