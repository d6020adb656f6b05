package kubeletconfig

import (
	"encoding/json"
	"maps"

	utiljson "k8s.io/apimachinery/pkg/util/json"

	"github.com/skeg-project/skeg/pkg/config"
)

// object is a JSON mapping. The kubelet's own Go type is not used, because it cannot tell a zero value from an omitted field.
type object = map[string]any

// Canonical re-encodes settings so that equivalent settings have equal bytes. It returns nil for empty settings. Text
// that is not a JSON mapping is returned unchanged.
func Canonical(settings config.JSON) config.JSON {
	decoded, err := decode(settings)
	if err != nil {
		return settings
	}
	for key := range identity() {
		delete(decoded, key)
	}
	if len(decoded) == 0 {
		return nil
	}
	text, _ := json.Marshal(decoded) // what was decoded can be encoded again
	return text
}

// decode parses a JSON mapping. Unlike encoding/json, it does not round large integers to float64.
func decode(text config.JSON) (decoded object, err error) {
	if len(text) > 0 {
		err = utiljson.Unmarshal(text, &decoded)
	}
	return decoded, err
}

// Merge applies each layer to those before it, as RFC 7386 does: mappings merge, null removes, and all else replaces.
func Merge(layers ...map[string]any) map[string]any {
	out := object{}
	for _, layer := range layers {
		for key, value := range layer {
			switch value := value.(type) {
			case nil:
				delete(out, key)
			case object:
				under, _ := out[key].(object)
				out[key] = Merge(under, value)
			default:
				out[key] = value
			}
		}
	}
	return out
}

// Overlay combines two sets of settings, of which over takes precedence. Mappings merge, and all else replaces. A null stays in
// the result, so that it still removes skeg's default. Both must be valid.
func Overlay(under, over config.JSON) config.JSON {
	if len(over) == 0 {
		return under
	}
	lower, _ := decode(under)
	upper, _ := decode(over)
	text, _ := json.Marshal(overlay(lower, upper)) // what was decoded can be encoded again
	return Canonical(text)
}

func overlay(under, over object) object {
	out := object{}
	maps.Copy(out, under)
	for key, value := range over {
		if inner, ok := value.(object); ok {
			lower, _ := out[key].(object)
			value = overlay(lower, inner)
		}
		out[key] = value
	}
	return out
}
