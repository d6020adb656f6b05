package probe_test

import (
	"fmt"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/skeg-project/skeg/test/probe"
)

const kubeconfig = `
current-context: test
contexts: [{name: test, context: {cluster: test}}]
clusters: [{name: test, cluster: {server: %q, insecure-skip-tls-verify: true}}]
`

func TestEveryRefusalIsCountedAndNoneIsRetried(t *testing.T) {
	const refusals = probe.MaxErrors + 5
	var served atomic.Int64
	server := httptest.NewUnstartedServer(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
		if served.Add(1) <= refusals {
			w.Header().Set("Retry-After", "1")
			w.WriteHeader(http.StatusTooManyRequests)
		}
	}))
	server.EnableHTTP2 = true
	server.StartTLS()
	defer server.Close()
	path := filepath.Join(t.TempDir(), "kubeconfig")
	require.NoError(t, os.WriteFile(path, fmt.Appendf(nil, kubeconfig, server.URL), 0o600))

	p, err := probe.Start(path)
	require.NoError(t, err)
	require.Eventually(t, func() bool { return served.Load() > 2*refusals }, time.Minute, time.Millisecond)
	result := p.Stop()

	require.EqualValues(t, served.Load(), result.Sent)
	require.Equal(t, refusals, result.Failed)
	require.Len(t, result.Errors, probe.MaxErrors)
	require.Contains(t, result.Errors[0], "429")
}
