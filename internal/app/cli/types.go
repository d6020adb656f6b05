package cli

import (
	"context"
	"fmt"
	"math"
	"slices"
	"strings"

	"github.com/agnivade/levenshtein"
	"github.com/cosi-project/runtime/pkg/resource/meta"
)

// findType returns the server's definition of the type that has this name or alias.
func (a *app) findType(ctx context.Context, name string) (meta.ResourceDefinitionSpec, error) {
	var none meta.ResourceDefinitionSpec
	served, err := a.list(ctx, meta.NamespaceName, meta.ResourceDefinitionType)
	if err != nil {
		return none, err
	}
	var (
		plurals []string
		nearest string
		least   = math.MaxInt
	)
	for _, item := range served {
		var definition meta.ResourceDefinitionSpec
		if err := definition.UnmarshalProto(item.GetSpec().GetProtoSpec()); err != nil {
			return none, fmt.Errorf("decode the definition of %s: %w", item.GetMetadata().GetId(), err)
		}
		plurals = append(plurals, plural(definition.Type))
		for _, alias := range append(definition.AllAliases, definition.ID()) {
			distance := levenshtein.ComputeDistance(strings.ToLower(name), strings.ToLower(alias))
			if distance == 0 {
				return definition, nil
			}
			if distance < least && distance <= len(alias)/3 {
				nearest, least = plural(definition.Type), distance
			}
		}
	}
	if nearest != "" {
		return none, invalidf("there is no resource type %q: did you mean %q?", name, nearest)
	}
	slices.Sort(plurals)
	return none, invalidf("there is no resource type %q: the types are %s; those of Kubernetes are for kubectl", name, strings.Join(plurals, ", "))
}

// plural returns the name by which people know a type, such as "services".
func plural(kind string) string {
	name, _, _ := strings.Cut(strings.ToLower(kind), ".")
	return name
}
