package main

import (
	"fmt"
	"net/netip"
	"path/filepath"
	"reflect"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/skeg-project/skeg/internal/model/configdoc"
	"github.com/skeg-project/skeg/internal/testing/doctest"
)

// The notes on which fields can change are comments, and so can disagree with validation. This test alters each field
// of the old document in turn, asks validation whether the change is allowed, and compares the answer with the note.
func TestTheReferenceSaysWhichFieldsCannotChange(t *testing.T) {
	documents, err := readDocuments(filepath.Join(root, "pkg", "config"))
	require.NoError(t, err)
	clusterText, nodeText := configdoc.Source{Text: []byte(exampleCluster)}, configdoc.Source{Text: []byte(exampleNode)}
	cluster, err := configdoc.ParseCluster(clusterText)
	require.NoError(t, err)
	node, err := configdoc.ParseNode(nodeText)
	require.NoError(t, err)

	compareNotes(t, "Cluster", documents[0].fields, reflect.ValueOf(cluster).Elem(), func() error {
		return configdoc.CheckClusterChange(cluster, clusterText, nil)
	})
	compareNotes(t, "Node", documents[1].fields, reflect.ValueOf(node).Elem(), func() error { return configdoc.CheckNodeChange(node, nodeText) })
}

func compareNotes(t *testing.T, path string, fields []field, old reflect.Value, check func() error) {
	for _, f := range fields {
		value := old.FieldByNameFunc(func(name string) bool { return strings.EqualFold(name, f.name) })
		require.True(t, value.IsValid(), "%s.%s has no Go field of that name", path, f.name)
		if isMapping(f.typ) {
			compareNotes(t, path+"."+f.name, f.fields, value, check)
			continue
		}
		saved := reflect.ValueOf(value.Interface())
		alter(value)
		refusal := fmt.Sprint(check())
		value.Set(saved)
		for _, phrase := range []string{"cannot change", "skegd move"} {
			assert.Equal(t, strings.Contains(refusal, phrase), strings.Contains(f.meaning, phrase),
				"%s.%s: validation and the comment disagree about %q\nvalidation: %s\ncomment: %s", path, f.name, phrase, refusal, f.meaning)
		}
	}
}

// alter gives a field another value. It leaves maps and versions as they are.
func alter(value reflect.Value) {
	switch {
	case value.Type() == reflect.TypeFor[netip.Addr]():
		value.Set(reflect.ValueOf(netip.MustParseAddr("198.51.100.1")))
	case value.Kind() == reflect.String:
		value.SetString(value.String() + "x")
	case value.Kind() == reflect.Bool:
		value.SetBool(!value.Bool())
	case value.Kind() == reflect.Slice:
		value.Set(reflect.Append(value, reflect.Zero(value.Type().Elem())))
	case value.Kind() == reflect.Pointer:
		value.Set(reflect.New(value.Type().Elem()))
		alter(value.Elem())
	case value.CanInt():
		value.SetInt(value.Int() + 1)
	case value.CanUint():
		value.SetUint(value.Uint() + 1)
	}
}

func TestThePatchesOfTheHardeningGuideApplyInOrder(t *testing.T) {
	guide := doctest.Read(t, filepath.Join(root, "docs", "guides", "hardening.md"))
	document, patches := configdoc.Source{Text: []byte(exampleCluster)}, 0
	for _, block := range guide.Blocks {
		if block.Language == "yaml" {
			var err error
			document, _, err = configdoc.PatchCluster(document, configdoc.Source{Text: []byte(block.Text)})
			require.NoError(t, err, "%s:%d", guide.Path, block.Line)
			patches++
		}
	}
	require.NotZero(t, patches)
}
