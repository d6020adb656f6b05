package metrics

import (
	"errors"
	"io"
	"net"
	"net/http"
	"net/netip"
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"sync"
	"testing"
	"time"

	cosiruntime "github.com/cosi-project/runtime/pkg/controller/runtime"
	"github.com/cosi-project/runtime/pkg/controller/runtime/options"
	"github.com/cosi-project/runtime/pkg/safe"
	"github.com/cosi-project/runtime/pkg/state"
	"github.com/prometheus/client_golang/prometheus/testutil/promlint"
	"github.com/prometheus/common/expfmt"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"go.uber.org/zap"
	"go.uber.org/zap/zaptest/observer"

	"github.com/skeg-project/skeg/internal/controllers/reconcile"
	"github.com/skeg-project/skeg/internal/controllers/unlisted"
	"github.com/skeg-project/skeg/internal/model/records"
	"github.com/skeg-project/skeg/pkg/config"
	"github.com/skeg-project/skeg/pkg/resources"
)

// private is put in every field that can hold a user's or a component's text. No metric may show it.
const private = "hunter2"

var moment = time.Unix(1000, 0).UTC()

type node struct {
	*testing.T
	state    state.State
	registry *Registry
}

func put[S resources.Spec](n node, id string, spec S) {
	require.NoError(n, safe.StateModify(n.Context(), n.state, resources.New(id, spec), func(r *resources.Resource[S]) error {
		r.Set(spec)
		return nil
	}))
}

func bare(t *testing.T, role config.Role) node {
	st, snapshots := reconcile.NewState(), t.TempDir()
	require.NoError(t, os.WriteFile(filepath.Join(snapshots, "snapshot-19700101T001640.000Z.tar"), nil, 0o600))
	return node{t, st, NewRegistry(st, &config.Node{Name: private, Role: role}, snapshots)}
}

// troubled returns a node on which every metric has a sample.
func troubled(t *testing.T, role config.Role) node {
	n, cluster := bare(t, role), records.NewClusterState()
	cluster.Head = &records.Revision{Summary: records.Summary{Number: 7, Undoes: 6}}
	cluster.Head.Config.Etcd.Snapshots.Every = config.Duration(time.Hour)
	cluster.Head.Config.Etcd.Snapshots.Upload.URL = "s3://" + private
	cluster.Backup = records.BackupStatus{
		Target: records.BackupTarget(cluster.Head.Config.Etcd.Snapshots), Taken: moment, Size: 9, Failure: records.BackupFailure{Error: private},
	}
	cluster.Members[private], cluster.Online[private] = records.Member{Name: private, Role: config.RoleControlPlane, Voter: true}, true
	cluster.Members["down"] = records.Member{Name: "down", Role: config.RoleControlPlane, Voter: true}
	cluster.Members["joining"] = records.Member{Name: "joining", Role: config.RoleWorker}
	cluster.Holders[records.LockLeader], cluster.Holders[records.LockManifests] = private, "down"
	cluster.Head.Config.VIP.Address = netip.MustParseAddr("192.0.2.10")
	cluster.Holders[records.VIPLock(cluster.Head.Config.VIP.Address)] = private
	cluster.Statuses[private] = resources.ManifestStatusSpec{Applied: 5, Ready: 3, Failed: 2, Error: private}
	cluster.Statuses["well"] = resources.ManifestStatusSpec{Applied: 1, Ready: 1}
	checks := resources.CheckProgress{Unmet: []resources.UnmetCheck{{Name: "storage"}}}
	cluster.Rollouts[7] = resources.RolloutSpec{Revision: 7, Phase: resources.PhaseWaiting, Reason: private, Advanced: moment, Checks: checks, Steps: []resources.Step{
		{Node: private, State: resources.StepDone}, {State: resources.StepPending}, {State: resources.StepPending},
	}}
	put(n, resources.Current, unlisted.ClusterState{ClusterState: cluster})
	put(n, resources.Current, unlisted.EtcdConnection{Up: true})
	put(n, resources.Current, unlisted.CertificateStatus{Error: private})
	put(n, resources.Current, unlisted.SnapshotStatus{Error: private})
	put(n, resources.Current, resources.ClusterConfigSpec{Revision: 7, Config: cluster.Head.Config})
	put(n, "etcd", resources.ServiceSpec{Restarts: 4, Reason: private})
	put(n, "ca", resources.CertificateSpec{Subject: private, Expires: moment})
	observe := n.registry.Observer("some.Controller")
	observe(time.Second, nil)
	observe(2*time.Second, errors.New(private))
	return n
}

func (n node) exposition() string {
	families, err := n.registry.Gather()
	require.NoError(n, err)
	var text strings.Builder
	for _, family := range families {
		_, err := expfmt.MetricFamilyToText(&text, family)
		require.NoError(n, err)
	}
	return text.String()
}

func TestMetricsShowTheStateAndNoUsersText(t *testing.T) {
	text := troubled(t, config.RoleControlPlane).exposition()
	assert.Subset(t, strings.Split(text, "\n"), []string{
		`skeg_connected 1`, `skeg_config_revision 7`,
		`skeg_reconciles_total{controller="some.Controller"} 2`, `skeg_reconcile_errors_total{controller="some.Controller"} 1`,
		`skeg_reconcile_duration_seconds_sum{controller="some.Controller"} 3`,
		`skeg_component_healthy{component="etcd"} 0`, `skeg_component_restarts_total{component="etcd"} 4`,
		`skeg_certificate_expiration_timestamp_seconds{certificate="ca"} 1000`, `skeg_certificate_renewal_failing 1`,
		`skeg_snapshot_last_timestamp_seconds 1000`, `skeg_snapshot_interval_seconds 3600`, `skeg_snapshot_failing 1`,
		`skeg_lock_held{lock="leader"} 1`, `skeg_lock_held{lock="manifests"} 0`,
		`skeg_backup_last_timestamp_seconds 1000`, `skeg_backup_last_size_bytes 9`, `skeg_backup_failing 1`, `skeg_backup_stale 1`,
		`skeg_vip_held{address="192.0.2.10"} 1`,
		`skeg_members{role="controlplane"} 2`, `skeg_members_offline{role="controlplane"} 1`, `skeg_members_offline{role="worker"} 0`,
		`skeg_addons_failing 1`, `skeg_addon_objects{state="Ready"} 4`, `skeg_addon_objects{state="Unready"} 2`, `skeg_addon_objects{state="Failed"} 2`,
		`skeg_rollout_revision 7`, `skeg_rollout_phase{phase="Waiting"} 1`, `skeg_rollout_phase{phase="Complete"} 0`, `skeg_rollout_undoing 1`,
		`skeg_rollout_checks_unmet 1`, `skeg_rollout_steps{state="Pending"} 2`, `skeg_rollout_steps{state="Done"} 1`, `skeg_rollout_advanced_timestamp_seconds 1000`,
	})
	assert.NotContains(t, text, private)
	problems, err := promlint.New(strings.NewReader(text)).Lint()
	require.NoError(t, err)
	assert.Empty(t, problems)
}

func TestOnlyAConnectedControlPlaneNodeServesClusterMetrics(t *testing.T) {
	cutOff := troubled(t, config.RoleControlPlane)
	put(cutOff, resources.Current, unlisted.EtcdConnection{})
	for name, n := range map[string]node{"cut off": cutOff, "worker": troubled(t, config.RoleWorker), "starting": bare(t, config.RoleControlPlane)} {
		text := n.exposition()
		assert.Contains(t, text, "\nskeg_connected ", name)
		assert.NotRegexp(t, "skeg_(lock|rollout|addon|members)", text, name)
	}
}

func TestAlertsAndTheManualNameMetricsThatExist(t *testing.T) {
	var served []string
	for _, match := range regexp.MustCompile(`# TYPE (skeg_\w+)`).FindAllStringSubmatch(troubled(t, config.RoleControlPlane).exposition(), -1) {
		served = append(served, match[1])
	}
	named := func(path string) []string {
		text, err := os.ReadFile(filepath.Join("..", "..", "..", path))
		require.NoError(t, err)
		names := regexp.MustCompile(`\bskeg_\w+`).FindAllString(string(text), -1)
		require.NotEmpty(t, names, path)
		return names
	}
	assert.Subset(t, served, named("examples/alerts.yaml"))
	assert.Subset(t, served, named("docs/reference/monitoring.md"))
	assert.Subset(t, named("docs/reference/monitoring.md"), served, "the manual lacks a metric")
}

func TestTheServerFollowsThePortAndWaitsForOneThatIsTaken(t *testing.T) {
	n, address := bare(t, config.RoleWorker), netip.MustParseAddr("127.0.38.1")
	var listeners [3]net.Listener
	var ports [3]netip.AddrPort
	for i := range listeners {
		var err error
		listeners[i], err = net.Listen("tcp", address.String()+":0")
		require.NoError(t, err)
		ports[i] = netip.MustParseAddrPort(listeners[i].Addr().String())
	}
	free, taken, reserved := ports[0], ports[1], ports[2]
	require.NoError(t, errors.Join(listeners[0].Close(), listeners[2].Close()))

	core, logs := observer.New(zap.WarnLevel)
	runtime, err := cosiruntime.NewRuntime(n.state, zap.New(core), options.WithMetrics(false))
	require.NoError(t, err)
	server := Server(n.registry, address, []netip.AddrPort{reserved})
	server.Observe = n.registry.Observer(server.ID)
	require.NoError(t, runtime.RegisterController(server))
	var running sync.WaitGroup
	running.Go(func() { assert.NoError(t, runtime.Run(t.Context())) })
	t.Cleanup(running.Wait)

	ask := func(at netip.AddrPort) {
		put(n, resources.Current, resources.ClusterConfigSpec{Config: config.Cluster{Metrics: config.Metrics{Port: at.Port()}}})
	}
	scrape := func(at netip.AddrPort) string {
		response, err := http.Get("http://" + at.String() + "/metrics")
		if err != nil {
			return ""
		}
		defer response.Body.Close()
		text, _ := io.ReadAll(response.Body)
		return string(text)
	}
	until := func(what string, holds func() bool) {
		require.Eventually(t, holds, time.Minute, time.Millisecond, what)
	}
	warned := func(text string) func() bool {
		return func() bool {
			return logs.Filter(func(e observer.LoggedEntry) bool { return strings.Contains(e.ContextMap()["error"].(string), text) }).Len() == 1
		}
	}

	ask(free)
	until("it serves", func() bool { return strings.Contains(scrape(free), "skeg_build_info{") })
	ask(reserved)
	until("it refuses a component's port", warned("belongs to a component"))
	assert.Empty(t, scrape(free)+scrape(reserved))
	ask(taken)
	until("it says that the port is taken", warned("address already in use"))
	require.NoError(t, listeners[1].Close())
	until("it takes the port that has become free", func() bool { return scrape(taken) != "" })
	assert.Regexp(t, `skeg_reconcile_errors_total{controller="metrics.Server"} [1-9]`, scrape(taken))
	ask(netip.AddrPort{})
	until("it closes", func() bool { return scrape(taken) == "" })
}
