package resources_test

import (
	"encoding/json"
	"reflect"
	"strings"
	"testing"

	"github.com/cosi-project/runtime/pkg/resource/meta"
	"github.com/cosi-project/runtime/pkg/resource/protobuf"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	yamlv3 "go.yaml.in/yaml/v3"
	"go.yaml.in/yaml/v4"
	"pgregory.net/rapid"
	yaml11 "sigs.k8s.io/yaml"

	"github.com/skeg-project/skeg/pkg/resources"
)

func TestNoNameMeansTwoTypes(t *testing.T) {
	owners := map[string]string{}
	for _, definition := range append(resources.Definitions(),
		meta.ResourceDefinitionExtension{}.ResourceDefinition(), meta.NamespaceExtension{}.ResourceDefinition()) {
		require.NoError(t, definition.Fill())
		for _, name := range append(definition.AllAliases, definition.ID()) {
			if owner, taken := owners[name]; taken {
				assert.Equal(t, owner, definition.Type, "both are called %q", name)
			}
			owners[name] = definition.Type
		}
	}
}

func TestEveryColumnShowsAFieldOfTheSpec(t *testing.T) {
	for _, definition := range resources.Definitions() {
		empty, err := protobuf.CreateResource(definition.Type)
		require.NoError(t, err)
		value := reflect.ValueOf(empty).MethodByName("Value").Type().Out(0)
		var paths []string
		for field := range value.Fields() {
			name, _, _ := strings.Cut(field.Tag.Get("json"), ",")
			paths = append(paths, "{."+name+"}")
		}
		for _, column := range definition.PrintColumns {
			assert.Contains(t, paths, column.JSONPath, definition.Type)
		}
	}
}

// roundTrip sends text as a key and as a value, and reads it back in each way that a client might.
func roundTrip(t require.TestingT, text string) {
	want := resources.StaticPodSpec{Revision: 1<<53 + 1, Hash: text, Files: map[string]string{text: text}}
	sent, err := protobuf.FromResource(resources.New("etcd", want))
	require.NoError(t, err, "%q", text)
	wire, err := sent.Marshal()
	require.NoError(t, err)

	received, err := protobuf.Unmarshal(wire)
	require.NoError(t, err)
	typed, err := protobuf.UnmarshalResource(received)
	require.NoError(t, err)
	require.Equal(t, want, typed.(*resources.StaticPod).Value())

	document := []byte(wire.GetSpec().GetYamlSpec())
	for _, unmarshal := range []func([]byte, any) error{yaml.Unmarshal, yamlv3.Unmarshal} {
		var got struct {
			Hash  any
			Files map[any]any
		}
		require.NoError(t, unmarshal(document, &got), "%s", document)
		require.Equal(t, text, got.Hash, "%s", document)
		require.Equal(t, map[any]any{text: text}, got.Files, "%s", document)
	}
	data, err := yaml11.YAMLToJSON(document)
	require.NoError(t, err, "%s", document)
	var got resources.StaticPodSpec
	require.NoError(t, json.Unmarshal(data, &got), "%s", document)
	require.Equal(t, want, got, "%s", document)
}

func TestStringsStayStrings(t *testing.T) {
	for _, text := range []string{
		"", "true", "yes", "No", "on", "y", "1.30", "0x1f", "1e3", "017", "1_000", "12:30", "null", "~", ".inf", "2026-01-02", "<<", "=",
		"a: b", "- a", "#", " padded ", "two\nlines\n", "\n\tindented", " a\nb", "a\r\n", "\x00\x1b[2J\x7f", "\u0085\u009b\u2028\ufeff\uffff", "😀",
		strings.Repeat("long ", 400),
	} {
		roundTrip(t, text)
	}
}

func TestAnyTextSurvives(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		roundTrip(t, rapid.OneOf(rapid.String(), rapid.StringMatching(`[ \t\n#:a1.-]{0,8}`)).Draw(t, "text"))
	})
}

func TestYAMLIsInBlockStyleAndInOrder(t *testing.T) {
	text, err := yaml.Marshal(resources.New("a", resources.SecretSpec{Certificate: "one\ntwo\n", Key: "plain"}).Spec())
	require.NoError(t, err)
	assert.Equal(t, "certificate: |\n    one\n    two\nkey: plain\n", string(text))
}
