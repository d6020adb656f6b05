package config_test

import (
	"encoding/json"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/skeg-project/skeg/pkg/config"
)

func TestAListIsAnArrayInJSONAndAbsentWhenEmpty(t *testing.T) {
	for want, keys := range map[string][]string{`{"every":"0s","keep":0}`: {}, `{"every":"0s","keep":0,"encryptTo":["a","b"]}`: {"a", "b"}} {
		written, read := config.Snapshots{EncryptTo: config.ListOf(keys...)}, config.Snapshots{}
		data, err := json.Marshal(written)
		require.NoError(t, err)
		assert.JSONEq(t, want, string(data))
		require.NoError(t, json.Unmarshal(data, &read))
		assert.Equal(t, written, read)
		assert.ElementsMatch(t, keys, read.EncryptTo.Items())
	}
}
