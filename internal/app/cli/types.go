package cli

import (
	"context"
	"errors"
	"fmt"
	"io"
	"math"
	"slices"
	"strings"

	"github.com/agnivade/levenshtein"
	cosiv1 "github.com/cosi-project/runtime/api/v1alpha1"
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
		plural, _, _ := strings.Cut(definition.ID(), ".")
		plurals = append(plurals, plural)
		for _, alias := range append(definition.AllAliases, definition.ID()) {
			distance := levenshtein.ComputeDistance(strings.ToLower(name), strings.ToLower(alias))
			if distance == 0 {
				return definition, nil
			}
			if distance < least && distance <= len(alias)/3 {
				nearest, least = plural, distance
			}
		}
	}
	if nearest != "" {
		return none, invalidf("there is no resource type %q: did you mean %q?", name, nearest)
	}
	slices.Sort(plurals)
	return none, invalidf("there is no resource type %q: the types are %s", name, strings.Join(plurals, ", "))
}

func (a *app) list(ctx context.Context, namespace, kind string) ([]*cosiv1.Resource, error) {
	stream, err := a.client.State().List(ctx, &cosiv1.ListRequest{Namespace: namespace, Type: kind})
	if err != nil {
		return nil, err
	}
	var items []*cosiv1.Resource
	for {
		response, err := stream.Recv()
		if errors.Is(err, io.EOF) {
			return items, nil
		}
		if err != nil {
			return nil, err
		}
		items = append(items, response.GetResource())
	}
}

// specOf decodes a resource's spec. skeg's own come as JSON; COSI's are readable only as YAML.
func specOf(item *cosiv1.Resource) (object, error) {
	if strings.HasSuffix(item.GetMetadata().GetType(), ".skeg.dev") {
		return objectOfJSON(item.GetSpec().GetProtoSpec())
	}
	values, err := objectsOfYAML([]byte(item.GetSpec().GetYamlSpec()))
	if len(values) == 0 {
		return object{}, err
	}
	return values[0], nil
}

// column evaluates a print column's path, such as {.phase} or {.aliases[:]}.
func column(spec map[string]any, path string) string {
	var value any = spec
	for name := range strings.SplitSeq(strings.TrimSuffix(strings.Trim(path, "{.}"), "[:]"), ".") {
		parent, _ := value.(map[string]any)
		value = parent[name]
	}
	switch value := value.(type) {
	case nil:
		return ""
	case []any:
		return strings.TrimSuffix(fmt.Sprintln(value...), "\n")
	default:
		return fmt.Sprint(value)
	}
}
