package apiusage_test

import (
	"context"
	"errors"
	"io"
	"net/http"
	"os"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"k8s.io/client-go/rest"

	"github.com/skeg-project/skeg/internal/cluster/apiusage"
	"github.com/skeg-project/skeg/internal/node/statedir"
	"github.com/skeg-project/skeg/internal/testing/kubetest"
)

func TestARequestIsDatedByTheSamplesAroundIt(t *testing.T) {
	api := apiusage.API{Group: "a.k8s.io", Version: "v1beta1", Resource: "as"}
	at := func(hour int) time.Time { return time.Date(2026, 1, 1, hour, 0, 0, 0, time.UTC) }
	use := func(after, before int, requests int64) []apiusage.Use {
		return []apiusage.Use{{API: api, After: at(after), Before: at(before), Requests: requests}}
	}
	const late = 1000 // hours, which is past the retention
	var record apiusage.Record
	for _, step := range []struct {
		what    string
		started time.Time
		taken   int
		count   apiusage.Count
		want    []apiusage.Use
	}{
		{"the first sample reaches back to the start", at(0), 1, apiusage.Count{Requests: 2}, use(0, 1, 2)},
		{"the same count is no request", at(0), 2, apiusage.Count{Requests: 2}, use(0, 1, 2)},
		{"nor is a step of the clock", at(0).Add(time.Second), 3, apiusage.Count{Requests: 2}, use(0, 1, 2)},
		{"a higher count is one", at(0), 4, apiusage.Count{Requests: 3}, use(3, 4, 3)},
		{"so is the same count after a restart", at(5), 6, apiusage.Count{Requests: 3}, use(5, 6, 3)},
		{"and an open watch", at(5), 7, apiusage.Count{Requests: 3, Watched: true}, use(7, 7, 3)},
		{"a restart keeps the time", at(8), 9, apiusage.Count{}, use(7, 7, 0)},
		{"an old request is forgotten", at(8), late, apiusage.Count{}, nil},
		{"a new one is not", at(8), late + 1, apiusage.Count{Requests: 1}, use(late, late+1, 1)},
		{"an old one that is still counted stays", at(8), 2 * late, apiusage.Count{Requests: 1}, use(late, late+1, 1)},
		{"and never seems new", at(8), 2*late + 1, apiusage.Count{Requests: 1}, use(late, late+1, 1)},
	} {
		record = record.With(apiusage.Sample{Started: step.started, Taken: at(step.taken), Counts: map[apiusage.API]apiusage.Count{api: step.count}})
		require.Equal(t, step.want, record.Uses, step.what)
		require.Equal(t, at(0), record.Since, step.what)
	}
}

func TestMetricsThatAreCutShortAreAnError(t *testing.T) {
	for _, metrics := range []string{"", "process_start_time_seconds 1\napiserver_request_total{code="} {
		_, err := apiusage.Take(t.Context(), func(_ context.Context, _ string, read func(io.Reader) error) error {
			return read(strings.NewReader(metrics))
		})
		assert.ErrorContains(t, err, "the API server's metrics")
	}
}

func TestClientsOfARealAPIServerAreRemembered(t *testing.T) {
	// Both beta APIs are deprecated. ServiceCIDRs have a newer version, and VolumeAttributesClasses here have none.
	const superseded, preferred = "/apis/networking.k8s.io/v1beta1/servicecidrs", "/apis/storage.k8s.io/v1beta1/volumeattributesclasses"
	ctx := t.Context()
	kubernetes, err := kubetest.NewServer(ctx,
		"--runtime-config=networking.k8s.io/v1beta1=true,storage.k8s.io/v1beta1=true,storage.k8s.io/v1/volumeattributesclasses=false")
	require.NoError(t, err)
	t.Cleanup(kubernetes.Close)
	client, err := rest.HTTPClientFor(kubernetes.REST)
	require.NoError(t, err)
	server := func(ctx context.Context, path string, read func(io.Reader) error) error {
		request, err := http.NewRequestWithContext(ctx, http.MethodGet, kubernetes.REST.Host+path, nil)
		require.NoError(t, err)
		response, err := client.Do(request)
		if err != nil {
			return err
		}
		defer response.Body.Close()
		if response.StatusCode != http.StatusOK {
			return errors.New(response.Status)
		}
		return read(response.Body)
	}
	get := func(path string) {
		require.NoError(t, server(ctx, path, func(body io.Reader) error {
			_, err := io.Copy(io.Discard, body)
			return err
		}))
	}
	dir := statedir.Dir(t.TempDir())
	require.NoError(t, os.WriteFile(dir.APIUsage(), []byte("damaged"), 0o600))
	recorder := apiusage.NewRecorder(dir, server)
	// A request is counted just after it has been answered.
	await := func(what string, reached func([]apiusage.Use) bool) []apiusage.Use {
		require.Eventually(t, func() bool { return recorder.Sample(ctx) == nil && reached(recorder.Record().Uses) }, time.Minute, 100*time.Millisecond, what)
		return recorder.Record().Uses
	}

	get(preferred)
	get("/api/v1/endpoints") // deprecated, and never removed
	get(superseded)
	uses := await("a request", func(uses []apiusage.Use) bool { return len(uses) > 0 })
	require.Len(t, uses, 1, "a list at the preferred version is what the garbage collector asks for")
	assert.Equal(t, "networking.k8s.io/v1beta1 servicecidrs", uses[0].API.String())
	assert.EqualValues(t, 37, uses[0].RemovedIn)

	written, err := os.Stat(dir.APIUsage())
	require.NoError(t, err)
	recorder = apiusage.NewRecorder(dir, server)
	require.NoError(t, recorder.Sample(ctx))
	assert.Equal(t, uses, recorder.Record().Uses, "a new daemon sees no new request")
	idle, err := os.Stat(dir.APIUsage())
	require.NoError(t, err)
	assert.Equal(t, written.ModTime(), idle.ModTime(), "an idle sample writes nothing")

	require.NoError(t, server(ctx, superseded+"?watch=true", func(io.Reader) error {
		await("an open watch", func(uses []apiusage.Use) bool { return uses[0].After.Equal(uses[0].Before) })
		return nil
	}))
	kubetest.Create(t, kubernetes.REST, preferred, `{"metadata": {"name": "a"}, "driverName": "a", "parameters": {"a": "b"}}`)
	uses = await("a creation at the preferred version", func(uses []apiusage.Use) bool { return len(uses) == 2 && uses[0].Requests == 2 })

	kubernetes.Kill()
	require.Error(t, recorder.Sample(ctx))
	require.NoError(t, kubernetes.Resume(ctx))
	recorder = apiusage.NewRecorder(dir, server)
	require.NoError(t, recorder.Sample(ctx))
	assert.Equal(t, apiusage.Record{Uses: uses}.Stopped().Uses, recorder.Record().Uses)
}
