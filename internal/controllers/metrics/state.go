package metrics

import (
	"context"
	"time"

	"github.com/prometheus/client_golang/prometheus"

	"github.com/skeg-project/skeg/internal/controllers/reconcile"
	"github.com/skeg-project/skeg/internal/controllers/unlisted"
	"github.com/skeg-project/skeg/pkg/config"
)

// stateCollector reads the state on each scrape.
type stateCollector struct {
	state       reconcile.Reader
	node        *config.Node
	snapshotDir string
}

// Describe sends nothing, which makes this an unchecked collector. Its set of metrics depends on the node's role and state.
func (stateCollector) Describe(chan<- *prometheus.Desc) {}

// Collect omits the cluster's metrics while the node cannot reach etcd, so that no stale value contradicts another node's.
func (c stateCollector) Collect(to chan<- prometheus.Metric) {
	ctx, out := context.Background(), samples(to)
	connection, _ := reconcile.Current[unlisted.EtcdConnection](ctx, c.state)
	out.gauge(connected, boolValue(connection.Up))
	c.collectNode(ctx, out)
	if c.node.Role == config.RoleWorker {
		return
	}
	c.collectSnapshots(ctx, out)
	if cluster, seen := reconcile.Current[unlisted.ClusterState](ctx, c.state); seen && connection.Up {
		collectLocks(out, cluster.ClusterState, c.node.Name)
		collectVIP(out, cluster.ClusterState, c.node.Name)
		collectMembers(out, cluster.ClusterState)
		collectBackups(out, cluster.ClusterState)
		collectAddons(out, cluster.ClusterState)
		collectRollout(out, cluster.ClusterState)
	}
}

func describe(name, help string, labels ...string) *prometheus.Desc {
	return prometheus.NewDesc(name, help, labels, nil)
}

type samples chan<- prometheus.Metric

func (s samples) gauge(desc *prometheus.Desc, value float64, labels ...string) {
	s <- prometheus.MustNewConstMetric(desc, prometheus.GaugeValue, value, labels...)
}

func (s samples) counter(desc *prometheus.Desc, value float64, labels ...string) {
	s <- prometheus.MustNewConstMetric(desc, prometheus.CounterValue, value, labels...)
}

func boolValue(holds bool) float64 {
	if holds {
		return 1
	}
	return 0
}

func timestamp(t time.Time) float64 { return float64(t.Unix()) }
