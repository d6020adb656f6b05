package main

import (
	"encoding/json"
	"reflect"
	"slices"

	"github.com/skeg-project/skeg/internal/pkg/reference"
	"github.com/skeg-project/skeg/pkg/config"
)

// schema is the part of JSON Schema that the documents need.
type schema struct {
	Dialect       string             `json:"$schema,omitempty"`
	Title         string             `json:"title,omitempty"`
	Description   string             `json:"description,omitempty"`
	Type          []string           `json:"type,omitempty"`
	Default       any                `json:"default,omitempty"`
	Enum          []any              `json:"enum,omitempty"`
	Pattern       string             `json:"pattern,omitempty"`
	Required      []string           `json:"required,omitempty"`
	Properties    map[string]*schema `json:"properties,omitempty"`
	MinProperties int                `json:"minProperties,omitempty"`
	MaxProperties int                `json:"maxProperties,omitempty"`
	// Additional is a schema, or false.
	Additional any       `json:"additionalProperties,omitempty"`
	Items      *schema   `json:"items,omitempty"`
	AllOf      []*schema `json:"allOf,omitempty"`
	If         *schema   `json:"if,omitempty"`
	Then       *schema   `json:"then,omitempty"`
}

// writeSchema chooses a document's schema by its kind, so that an editor reports only that one's complaints.
// It requires no other field: `skegctl local up` fills in name and endpoint.
func writeSchema(documents []field) ([]byte, error) {
	kinds := &schema{}
	root := schema{
		Dialect: "http://json-schema.org/draft-07/schema#", Title: "skeg configuration", Type: []string{"object"}, Required: []string{"apiVersion", "kind"},
		Properties: map[string]*schema{"apiVersion": {Enum: []any{config.APIVersion}}, "kind": kinds},
	}
	for _, document := range documents {
		kinds.Enum = append(kinds.Enum, document.name)
		body := schemaOf(document)
		body.Properties["apiVersion"], body.Properties["kind"] = &schema{}, &schema{}
		root.AllOf = append(root.AllOf, &schema{
			If: &schema{Required: []string{"kind"}, Properties: map[string]*schema{"kind": {Enum: []any{document.name}}}}, Then: body,
		})
	}
	text, err := json.MarshalIndent(root, "", "  ")
	return append(text, '\n'), err
}

// schemaOf admits null, which stands for the default.
func schemaOf(f field) *schema {
	s := shape(f.typ, f.fields)
	switch f.name {
	case "env", "extraFiles":
		s.Additional = textOrReference()
	case "accessKeyID", "secretAccessKey", "ca":
		s = textOrReference()
		s.Type = slices.DeleteFunc(s.Type, func(name string) bool { return name == "null" })
	case "values":
		s.Type = []string{"object"}
	}
	s.Description, s.Default, s.Type = f.meaning, f.preset, append(s.Type, "null")
	for _, value := range f.enum {
		s.Enum = append(s.Enum, value)
	}
	if s.Enum != nil {
		s.Enum, s.Type = append(s.Enum, nil), nil
	}
	return s
}

func textOrReference() *schema {
	s, target := schemaOf(field{typ: reflect.TypeFor[string]()}), &schema{Type: []string{"string"}, Pattern: "."}
	s.Type, s.Properties = append(s.Type, "object"), map[string]*schema{reference.KeyFile: target, reference.KeyEnv: target}
	s.Additional, s.MinProperties, s.MaxProperties = false, 1, 1
	return s
}

func shape(t reflect.Type, fields []field) *schema {
	// skeg reads a value as it is spelt, so text needs no quotes.
	text := []string{"string", "number", "boolean"}
	switch {
	case t == reflect.TypeFor[config.JSON]():
		return &schema{Type: []string{"object", "array", "string"}}
	case t == reflect.TypeFor[config.Arg]():
		return &schema{Type: append(text, "array"), Items: &schema{Type: text}}
	case t == reflect.TypeFor[config.Duration]():
		return &schema{Type: []string{"string", "integer"}, Pattern: `^(0|([0-9.]+(ns|us|µs|ms|s|m|h))+)$`}
	case isMapping(t):
		s := &schema{Type: []string{"object"}, Properties: map[string]*schema{}, Additional: false}
		for _, f := range fields {
			s.Properties[f.name] = schemaOf(f)
		}
		return s
	}
	switch t.Kind() {
	case reflect.Slice:
		return &schema{Type: []string{"array"}, Items: shape(t.Elem(), fields)}
	case reflect.Map:
		return &schema{Type: []string{"object"}, Additional: schemaOf(field{typ: t.Elem()})}
	case reflect.Bool:
		return &schema{Type: []string{"boolean"}}
	case reflect.Int, reflect.Uint16:
		return &schema{Type: []string{"integer"}}
	case reflect.String:
		return &schema{Type: text}
	default:
		return &schema{Type: []string{"string"}}
	}
}
