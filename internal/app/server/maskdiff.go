package server

import (
	"encoding/json"
	"maps"
	"reflect"
	"slices"
	"strings"

	"github.com/aymanbagabas/go-udiff"

	"github.com/skeg-project/skeg/internal/model/configdoc"
	"github.com/skeg-project/skeg/pkg/config"
)

// document is a text and its meaning.
type document[T config.Cluster | config.Node] struct {
	text   string
	config T
}

// maskedDiff compares two documents as a reader sees them. After the diff, it lists the masked values that have changed.
func maskedDiff[T config.Cluster | config.Node](old, next document[T], mask func(T) T) string {
	diff := udiff.Unified("current", "new", string(configdoc.Mask([]byte(old.text))), string(configdoc.Mask([]byte(next.text))))
	was := maskedValue{treeOf(old.config), treeOf(mask(old.config))}
	is := maskedValue{treeOf(next.config), treeOf(mask(next.config))}
	for _, path := range hiddenChanges("", was, is) {
		diff += "~ " + path + ": (hidden, changed)\n"
	}
	if diff == "" && old.text != next.text {
		return "~ comments or layout: (hidden, changed)\n"
	}
	return diff
}

// maskedValue is one JSON value of a document, as it is and as a reader sees it.
type maskedValue struct{ real, shown any }

func treeOf[T config.Cluster | config.Node](value T) (tree any) {
	text, _ := json.Marshal(value) // a parsed document can be encoded, and decoded again
	_ = json.Unmarshal(text, &tree)
	return tree
}

// hiddenChanges returns the paths whose values differ although they look the same. It follows only the keys that are shown.
func hiddenChanges(path string, was, is maskedValue) (paths []string) {
	shownBefore, shownAfter := entriesOf(path, was.shown), entriesOf(path, is.shown)
	if len(shownBefore) == 0 && reflect.DeepEqual(was.shown, is.shown) && !reflect.DeepEqual(was.real, is.real) {
		return []string{path}
	}
	before, after := entriesOf(path, was.real), entriesOf(path, is.real)
	for _, name := range slices.Sorted(maps.Keys(shownBefore)) {
		if shown, stays := shownAfter[name]; stays {
			paths = append(paths, hiddenChanges(strings.TrimPrefix(path+"."+name, "."),
				maskedValue{before[name], shownBefore[name]}, maskedValue{after[name], shown})...)
		}
	}
	return paths
}

// entriesOf returns the fields of an object, or the add-ons, pools or checks by name. Any other value has no entries.
func entriesOf(path string, value any) map[string]any {
	if fields, ok := value.(map[string]any); ok || !slices.Contains([]string{"addons", "pools", "rollout.checks"}, path) {
		return fields
	}
	items, _ := value.([]any)
	named := map[string]any{}
	for _, item := range items {
		fields, _ := item.(map[string]any)
		name, _ := fields["name"].(string)
		named[name] = item
	}
	return named
}
