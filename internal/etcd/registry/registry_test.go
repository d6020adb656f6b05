package registry_test

import (
	"fmt"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"k8s.io/apimachinery/pkg/runtime"

	"github.com/skeg-project/skeg/internal/etcd/registry"
	"github.com/skeg-project/skeg/internal/testing/etcdtest"
)

func TestScanTellsTheStoredVersion(t *testing.T) {
	envelope, err := (&runtime.Unknown{TypeMeta: runtime.TypeMeta{APIVersion: "apps/v1"}, Raw: []byte("spec")}).Marshal()
	require.NoError(t, err)
	protobuf := "k8s\x00" + string(envelope)
	want := map[string]string{
		protobuf:                   "apps/v1",
		protobuf[:len(protobuf)/2]: "",
		`{"a": {"apiVersion": "inner"}, "apiversion": "other", "apiVersion": "example.com/v2"}`: "example.com/v2",
		`{"kind": "apiVersion"}`:            "",
		`{"apiVersion": 1}`:                 "",
		"k8s:enc:secretbox:v1:key:\x01\x02": "",
		"":                                  "",
	}
	client := etcdtest.Start(t)
	for value := range want {
		_, err := client.Put(t.Context(), "/a/"+value, value)
		require.NoError(t, err)
	}
	got := map[string]string{}
	require.NoError(t, registry.Scan(t.Context(), client, "/a/", "/b", func(page []registry.Object) error {
		for _, object := range page {
			got[strings.TrimPrefix(object.Key, "/a/")] = object.APIVersion
		}
		return nil
	}))
	assert.Equal(t, want, got)
}

func TestAPageStaysSmallWhenLargeValuesFollowSmallOnes(t *testing.T) {
	const small, large = 20, 34
	client := etcdtest.Start(t)
	for n := range small + large {
		value := "{}"
		if n >= small {
			value = strings.Repeat("x", 1<<20)
		}
		_, err := client.Put(t.Context(), fmt.Sprintf("/a/%02d", n), value)
		require.NoError(t, err)
	}
	seen := 0
	require.NoError(t, registry.Scan(t.Context(), client, "/a/", "/b", func(page []registry.Object) error {
		size := 0
		for _, object := range page {
			assert.Equal(t, fmt.Sprintf("/a/%02d", seen), object.Key)
			seen, size = seen+1, size+object.Size
		}
		assert.LessOrEqual(t, size, 32<<20)
		return nil
	}))
	assert.Equal(t, small+large, seen)
}
