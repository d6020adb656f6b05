package configdoc

import (
	_ "embed"
	"errors"
	"slices"
)

//go:embed template.yaml
var template []byte

// Generate returns a commented file with a Cluster and a Node document.
func Generate(name, endpoint string) ([]byte, error) {
	file, err := Split("", template)
	if err != nil {
		return nil, err
	}
	cluster := *file.Cluster
	for _, setting := range []struct {
		value string
		path  path
	}{{name, path{"name"}}, {endpoint, path{"endpoint"}}, {DefaultVersion.String(), path{"kubernetes", "version"}}} {
		if err == nil {
			cluster, err = Set(cluster, setting.value, setting.path...)
		}
	}
	if err == nil {
		_, err = ParseCluster(cluster)
	}
	if bad, ok := errors.AsType[*Error](err); ok {
		for i := range bad.Problems {
			bad.Problems[i].Line = 0 // the fault is in an argument, not in a file that the operator has
		}
	}
	if err != nil {
		return nil, err
	}
	return slices.Concat(cluster.Text, []byte("---\n"), file.Node.Text), nil
}
