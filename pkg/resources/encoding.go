package resources

import (
	"encoding/json"
	"fmt"
	"reflect"

	"github.com/cosi-project/runtime/pkg/resource"
	"go.yaml.in/yaml/v4"
)

// encoded gives a spec the encodings that COSI asks for, all derived from its JSON tags.
type encoded[S Spec] struct {
	value S
}

// Equal lets COSI skip a write that changes nothing.
func (e *encoded[S]) Equal(other any) bool {
	o, ok := other.(*encoded[S])
	return ok && (e == o || reflect.DeepEqual(e.value, o.value))
}

// MarshalProto implements protobuf.ProtoMarshaler.
func (e *encoded[S]) MarshalProto() ([]byte, error) { return json.Marshal(e.value) }

// MarshalYAML implements yaml.Marshaler. Going through a node keeps the fields in order.
func (e *encoded[S]) MarshalYAML() (any, error) {
	data, err := e.MarshalProto()
	if err != nil {
		return nil, err
	}
	var document yaml.Node
	if err := yaml.Unmarshal(data, &document); err != nil {
		return nil, err
	}
	useBlockStyle(&document)
	return document.Content[0], nil
}

func useBlockStyle(node *yaml.Node) {
	node.Style = 0
	for _, child := range node.Content {
		useBlockStyle(child)
	}
}

// UnmarshalProto implements protobuf.ResourceUnmarshaler.
func (r *Resource[S]) UnmarshalProto(md *resource.Metadata, data []byte) error {
	r.md, r.spec = *md, &encoded[S]{}
	if len(data) == 0 { // a tombstone
		return nil
	}
	if err := json.Unmarshal(data, &r.spec.value); err != nil {
		return fmt.Errorf("decoding %s: %w", md, err)
	}
	return nil
}
