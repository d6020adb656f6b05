package pages

import (
	"context"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/skeg-project/skeg/internal/testing/etcdtest"
)

func TestBelow(t *testing.T) {
	client := etcdtest.Start(t)
	for _, key := range []string{"/a", "/a/1", "/a/1\x00", "/a/2", "/a/2/x", "/a/3", "/a0"} {
		_, err := client.Put(t.Context(), key, "")
		require.NoError(t, err)
	}

	t.Run("yields each key once, while the caller deletes them", func(t *testing.T) {
		var got [][]string
		for page, err := range Below(t.Context(), client.Get, "/a/", 2) {
			require.NoError(t, err)
			var keys []string
			for _, kv := range page {
				keys = append(keys, string(kv.Key))
			}
			got = append(got, keys)
			_, err := client.Delete(t.Context(), keys[0])
			require.NoError(t, err)
		}
		require.Equal(t, [][]string{{"/a/1", "/a/1\x00"}, {"/a/2", "/a/2/x"}, {"/a/3"}}, got)
	})

	t.Run("ends after an error", func(t *testing.T) {
		var failures []error
		for _, err := range Below(t.Context(), Within(0, client.Get), "/a/", 1) {
			failures = append(failures, err)
		}
		require.Len(t, failures, 1)
		require.ErrorIs(t, failures[0], context.DeadlineExceeded)
	})
}
