package kubeadm

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"strconv"

	syntax "go.yaml.in/yaml/v3"
	utiljson "k8s.io/apimachinery/pkg/util/json"
	"sigs.k8s.io/yaml"

	"github.com/skeg-project/skeg/internal/pkg/textfile"
)

// maxFileSize is the size of the largest file that is read.
const maxFileSize = 1 << 20

// read returns a file as it is. The error does not repeat the file's name.
func (m *Machine) read(file string) ([]byte, error) {
	data, err := textfile.Read(m.Locate(file), maxFileSize)
	if cause, ok := errors.AsType[*fs.PathError](err); ok {
		err = cause.Err
	}
	return data, err
}

// text returns a file as UTF-8 with LF line ends.
func (m *Machine) text(file string) (string, error) {
	data, err := m.read(file)
	if err == nil {
		data, err = textfile.Normalize(data)
	}
	return string(data), err
}

func (m *Machine) exists(file string) bool {
	_, err := os.Stat(m.Locate(file))
	return err == nil
}

func (m *Machine) isFile(file string) bool {
	info, err := os.Stat(m.Locate(file))
	return err == nil && info.Mode().IsRegular()
}

func (m *Machine) isDir(file string) bool {
	info, err := os.Stat(m.Locate(file))
	return err == nil && info.IsDir()
}

// decodeFile reads a file of YAML or JSON.
func decodeFile[T any](m *Machine, file string, into *T) error {
	text, err := m.read(file)
	if err != nil {
		return err
	}
	return decodeYAML(text, into)
}

// decodeYAML reads YAML or JSON as Kubernetes does, however an editor saved it.
func decodeYAML[T any](text []byte, into *T) error {
	text, err := textfile.Normalize(text)
	if err == nil {
		text, err = yaml.YAMLToJSON(text)
	}
	if err != nil {
		return err
	}
	return utiljson.Unmarshal(text, into)
}

// outline tells on which lines a YAML file has its values.
type outline struct {
	file string
	root syntax.Node
}

func outlineOf(file string, text []byte) *outline {
	o := &outline{file: file}
	text, _ = textfile.Normalize(text)
	_ = syntax.Unmarshal(text, &o.root) // a file that cannot be parsed has no lines to tell
	return o
}

// at returns FILE:LINE for the value that the keys and indices lead to, or for the nearest one that holds it.
func (o *outline) at(steps ...string) string {
	if len(o.root.Content) == 0 {
		return o.file
	}
	node, line := o.root.Content[0], 0
	for _, step := range steps {
		key, value := child(node, step)
		if value == nil {
			break
		}
		node, line = value, key.Line
	}
	if line == 0 {
		return o.file
	}
	return fmt.Sprintf("%s:%d", o.file, line)
}

func child(node *syntax.Node, step string) (key, value *syntax.Node) {
	for i, item := range node.Content {
		switch {
		case node.Kind == syntax.SequenceNode && strconv.Itoa(i) == step:
			return item, item
		case node.Kind == syntax.MappingNode && i%2 == 0 && item.Value == step:
			return item, node.Content[i+1]
		}
	}
	return nil, nil
}
