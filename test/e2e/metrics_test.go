package e2e

import (
	"fmt"
	"io"
	"net/http"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

const metricsPort = "10270"

var monitored = []string{"n1", "n2", "n3"}

func testMetrics(_ *testing.T, c cluster) {
	c.step("one patch opens the port on every node and restarts nothing", metricsOpen)
	c.step("a repair is counted", repairsAreCounted)
	c.step("a rollout shows in metrics and Events", rolloutsAreMonitored)
	c.step("a failure's Event quotes nothing", failuresAreMonitored)
	c.step("the logs are JSON", logsAreStructured)
	c.step("another patch closes the port", func(_ *testing.T, c cluster) {
		c.ctl("patch", "-p", "{metrics: null}")
		for _, node := range monitored {
			c.eventually(func() bool { return c.scrape(node) == nil }, "%s stops serving metrics", node)
		}
		c.healthy()
	})
}

// scrape returns a node's samples by series, or nil if it serves none.
func (c cluster) scrape(node string) map[string]float64 {
	response, err := http.Get("http://" + c.address(node) + ":" + metricsPort + "/metrics")
	if err != nil {
		return nil
	}
	defer response.Body.Close()
	text, err := io.ReadAll(response.Body)
	if err != nil {
		return nil
	}
	require.Equal(c.t, http.StatusOK, response.StatusCode, "%s", text)
	samples := map[string]float64{}
	for line := range strings.Lines(string(text)) {
		if at := strings.LastIndexByte(line, ' '); line[0] != '#' {
			samples[line[:at]], err = strconv.ParseFloat(strings.TrimSpace(line[at:]), 64)
			require.NoError(c.t, err, line)
		}
	}
	return samples
}

// sumOf adds a series up over the nodes.
func (c cluster) sumOf(series string) (sum float64) {
	for _, node := range monitored {
		sum += c.scrape(node)[series]
	}
	return sum
}

func (c cluster) awaitSum(series string, want float64) {
	c.t.Helper()
	c.eventually(func() bool { return c.sumOf(series) == want }, "%s adds up to %v", series, want)
}

// awaitEvents returns the reasons and the text of a rollout's Events, once it has the given one.
func (c cluster) awaitEvents(revision int64, last string) (reasons []string, text string) {
	c.t.Helper()
	c.eventually(func() bool {
		text = c.kubectl("get", "events", "-n", "kube-system", "--field-selector", fmt.Sprint("source=skegd,involvedObject.name=", revision),
			"-o", `jsonpath={range .items[*]}{.reason}: {.message}{"\n"}{end}`)
		return strings.Contains(text, last)
	}, "revision %d has the Event %s", revision, last)
	for line := range strings.Lines(text) {
		reason, _, _ := strings.Cut(line, ":")
		reasons = append(reasons, reason)
	}
	return reasons, text
}

func metricsOpen(t *testing.T, c cluster) {
	assert.Nil(t, c.scrape("n1"), "metrics are off by default")
	assert.Contains(t, c.refused(2, "patch", "-p", "{metrics: {port: 10259}}"), "choose another")
	assert.Empty(t, c.restarted(monitored, func() { c.ctl("patch", "-p", "{metrics: {port: "+metricsPort+"}}") }))
	for series, want := range map[string]float64{
		`skeg_connected`: 3, `skeg_component_healthy{component="kube-apiserver"}`: 3, `skeg_members{role="controlplane"}`: 9,
		`skeg_lock_held{lock="leader"}`: 1, `skeg_lock_held{lock="manifests"}`: 1, `skeg_addons_failing`: 0,
	} {
		c.awaitSum(series, want)
	}
	samples := c.scrape("n2")
	assert.Greater(t, samples[`skeg_certificate_expiration_timestamp_seconds{certificate="apiserver"}`], float64(time.Now().Unix()))
	assert.Positive(t, samples[`skeg_reconciles_total{controller="controlplane.Pods"}`])
	assert.Positive(t, samples["process_resident_memory_bytes"])
}

func repairsAreCounted(_ *testing.T, c cluster) {
	before := c.sumOf("skeg_drift_repairs_total")
	c.kubectl("delete", "configmap", "coredns", "-n", "kube-system", "--wait=false")
	c.awaitSum("skeg_drift_repairs_total", before+1)
	c.kubectl("get", "configmap", "coredns", "-n", "kube-system")
}

func rolloutsAreMonitored(t *testing.T, c cluster) {
	revision := c.head() + 1
	c.end(c.daemonPID("n3"), syscall.SIGTERM) // so that the rollout cannot end before it is paused
	c.ctl("patch", "--no-wait", "-p", "{scheduler: {env: {MONITORED: yes}}}")
	c.ctl("rollout", "pause")
	c.start("n3")
	c.awaitSum(`skeg_rollout_phase{phase="Paused"}`, 3)
	c.awaitSum("skeg_rollout_revision", 3*float64(revision))
	c.awaitEvents(revision, "RolloutPaused")

	c.ctl("rollout", "resume")
	c.awaitSum(`skeg_rollout_phase{phase="Complete"}`, 3)
	assert.EqualValues(t, 3, c.scrape("n3")[`skeg_rollout_steps{state="Done"}`])
	reasons, _ := c.awaitEvents(revision, "RolloutComplete")
	assert.Equal(t, []string{"RolloutStarted", "RolloutPaused", "RolloutResumed", "RolloutComplete"}, reasons)
}

func failuresAreMonitored(t *testing.T, c cluster) {
	revision := c.head() + 1
	assert.Contains(t, c.refused(1, "patch", "-p", "{scheduler: {extraArgs: {kube-api-qps: hunter2}}}"), "hunter2")
	reasons, text := c.awaitEvents(revision, "RolloutRolledBack")
	assert.Equal(t, []string{"RolloutStarted", "RolloutFailed", "RolloutRolledBack"}, reasons)
	assert.Contains(t, text, "kube-scheduler failed on n")
	assert.NotContains(t, text, "hunter2")
	c.awaitSum("skeg_rollout_undoing", 3)
	c.healthy()
}

func logsAreStructured(t *testing.T, c cluster) {
	type entry struct{ Level, TS, Msg string }
	for _, node := range monitored {
		data, err := os.ReadFile(filepath.Join(c.stateDir(node), "skegd.log"))
		require.NoError(t, err)
		entries := jsonLines[entry](c, string(data))
		assert.True(t, slices.ContainsFunc(entries, func(e entry) bool { return e.Msg == "serving metrics" }), node)
		for _, e := range entries {
			assert.Contains(t, []string{"info", "warn"}, e.Level, "%s: %v", node, e)
			assert.NotEmpty(t, e.TS, "%s: %v", node, e)
		}
	}
}
