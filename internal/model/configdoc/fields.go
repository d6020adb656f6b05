package configdoc

import (
	"fmt"
	"maps"
	"reflect"
	"slices"
	"strings"
	"sync"

	"github.com/agnivade/levenshtein"

	"github.com/skeg-project/skeg/pkg/config"
)

// The types that are not read or merged as their Go kind suggests.
var (
	typeJSON  = reflect.TypeFor[config.JSON]()
	typeArgs  = reflect.TypeFor[map[string]config.Arg]()
	typePool  = reflect.TypeFor[config.Pool]()
	typeCheck = reflect.TypeFor[config.Check]()
	typeAddon = reflect.TypeFor[config.Addon]()
	typeHelm  = reflect.TypeFor[config.Helm]()
	// typeValues stands for helm.values and all that it holds.
	typeValues = reflect.TypeFor[helmValues]()
)

type helmValues config.JSON

// schemas lists the fields of every struct in the two documents, and in the kubelet's, by their JSON names.
var schemas = sync.OnceValue(func() map[reflect.Type]map[string]reflect.StructField {
	all := map[reflect.Type]map[string]reflect.StructField{}
	var visit func(reflect.Type)
	visit = func(t reflect.Type) {
		for t.Kind() == reflect.Slice || t.Kind() == reflect.Pointer {
			t = t.Elem()
		}
		if t.Kind() != reflect.Struct {
			return
		}
		for _, f := range reflect.VisibleFields(t) {
			if name, _, _ := strings.Cut(f.Tag.Get("json"), ","); name != "" {
				if all[t] == nil {
					all[t] = map[string]reflect.StructField{}
				}
				if t == typeHelm && f.Type == typeJSON {
					f.Type = typeValues
				}
				all[t][name] = f
				visit(f.Type)
			}
		}
	}
	visit(reflect.TypeFor[config.Cluster]())
	visit(reflect.TypeFor[config.Node]())
	visit(typeKubelet)
	return all
})

// lookupField returns the field of a struct that key names, or reports the nearest that exists.
func lookupField(t reflect.Type, key *node, p path, r *report) (reflect.StructField, bool) {
	f, ok := schemas()[t][key.text]
	if !ok && !r.full() {
		r.addf(key.at, p.to(key.text), "unknown field%s", suggest(key.text, slices.Sorted(maps.Keys(schemas()[t]))))
	}
	return f, ok
}

// suggest continues a message with the valid name that is nearest to got, or with all of them if none is near.
func suggest(got string, valid []string) string {
	nearest := slices.MinFunc(valid, func(a, b string) int { return distance(got, a) - distance(got, b) })
	if distance(got, nearest) <= max(2, len(nearest)/2) {
		return fmt.Sprintf(": did you mean %q?", nearest)
	}
	return ": expected one of " + strings.Join(valid, ", ")
}

func distance(a, b string) int {
	return levenshtein.ComputeDistance(strings.ToLower(a[:min(len(a), maxQuoted)]), strings.ToLower(b))
}
