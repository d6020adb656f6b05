package audit

import (
	"fmt"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

func TestSinceSaysWhenEntriesAreMissing(t *testing.T) {
	log := Open(t.TempDir())
	log.fileSize = 1
	var times []time.Time
	write := func() {
		entry, err := log.Write(Entry{Call: fmt.Sprint(len(times))})
		require.NoError(t, err)
		times = append(times, entry.Time)
	}
	since := func(n int) (calls []string, whole bool) {
		whole, err := log.Since(times[n], func(e Entry) { calls = append(calls, e.Call) })
		require.NoError(t, err)
		return calls, whole
	}
	for range keptFiles + 2 {
		write()
	}
	calls, whole := since(keptFiles)
	assert.Equal(t, []string{"8", "9"}, calls)
	assert.True(t, whole)
	calls, whole = since(0)
	assert.Len(t, calls, keptFiles)
	assert.False(t, whole, "the oldest were rotated out")

	log.Skip()
	write()
	_, whole = since(keptFiles)
	assert.False(t, whole, "one was skipped")
}
