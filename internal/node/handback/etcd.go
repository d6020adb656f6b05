package handback

import (
	"cmp"
	"net"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"

	corev1 "k8s.io/api/core/v1"
)

const (
	experimental    = "experimental-"
	etcdMetricsFlag = "listen-metrics-urls"
	etcdGatesFlag   = "feature-gates"
	etcdQuotaFlag   = "quota-backend-bytes"
	// roomyDatabase is the largest database that leaves room to grow below etcd's own default quota, which is 2 GiB.
	roomyDatabase = 1536 << 20
)

// etcdGates has the flags of etcd 3.5 that became feature gates. The other experimental flags lost their prefix.
var etcdGates = map[string]string{
	"experimental-initial-corrupt-check":             "InitialCorruptCheck",
	"experimental-compact-hash-check-enabled":        "CompactHashCheck",
	"experimental-enable-lease-checkpoint":           "LeaseCheckpoint",
	"experimental-enable-lease-checkpoint-persist":   "LeaseCheckpointPersist",
	"experimental-stop-grpc-service-on-defrag":       "StopGRPCServiceOnDefrag",
	"experimental-txn-mode-write-with-shared-buffer": "TxnModeWriteWithSharedBuffer",
}

// etcdDropped has the flags of etcd 3.5 that have no successor.
var etcdDropped = []string{
	"enable-v2", "experimental-enable-v2v3",
	"proxy", "proxy-dial-timeout", "proxy-failure-wait", "proxy-read-timeout", "proxy-refresh-interval", "proxy-write-timeout",
}

func (e *podEdit) editEtcdFlags() {
	if _, changed := e.flags[etcdMetricsFlag]; changed {
		e.keepProbedURL()
	}
	if minor := e.current.Settings.Etcd.Minor(); minor == e.adopted.Settings.Etcd.Minor() || minor.HasExperimentalFlags() {
		return
	}
	for _, f := range e.line.Flags() {
		stable, old := strings.CutPrefix(f.Name, experimental)
		dropped := slices.Contains(etcdDropped, f.Name)
		// A flag of the operator's works with the new minor, since skeg runs it.
		if len(e.after.ExtraArgs[f.Name]) > 0 || !old && !dropped {
			continue
		}
		e.line = e.line.With(f.Name)
		switch gate, gates := etcdGates[f.Name], e.line.Get(etcdGatesFlag); {
		case dropped:
		case gate == "" && e.line.Get(stable) == nil:
			e.line = e.line.With(stable, f.Value)
		case gate != "" && !strings.Contains(strings.Join(gates, ","), gate+"="):
			e.line = e.line.With(etcdGatesFlag, strings.Join(append(gates, gate+"="+f.Value), ","))
		}
	}
}

// checkEtcdQuota refuses a database that has grown under skeg's quota, and that would make kubeadm's etcd refuse all writes.
func (p *plan) checkEtcdQuota() {
	path := filepath.Join(p.Original.EtcdData, "member", "snap", "db")
	if info, err := os.Stat(filepath.Join(p.Root, path)); err == nil && info.Size() > roomyDatabase {
		p.Refuse(path, "it has %d MiB, and kubeadm's etcd has a quota of 2 GiB; set %s in etcd.extraArgs, which kubeadm then gets too", info.Size()>>20, etcdQuotaFlag)
	}
}

// keepProbedURL makes etcd listen where kubeadm's probes look for it, whatever the operator's metrics URLs are now.
func (e *podEdit) keepProbedURL() {
	probe := e.container.LivenessProbe
	if probe == nil || probe.HTTPGet == nil {
		return
	}
	get, port := probe.HTTPGet, probe.HTTPGet.Port.String()
	if at := slices.IndexFunc(e.container.Ports, func(p corev1.ContainerPort) bool { return p.Name == port }); at >= 0 {
		port = strconv.Itoa(int(e.container.Ports[at].ContainerPort))
	}
	scheme := strings.ToLower(string(cmp.Or(get.Scheme, corev1.URISchemeHTTP))) + "://"
	urls := strings.FieldsFunc(strings.Join(e.line.Get(etcdMetricsFlag), ","), func(r rune) bool { return r == ',' })
	at := func(host string) string { return scheme + net.JoinHostPort(host, port) }
	if !slices.Contains(urls, at(get.Host)) && !slices.Contains(urls, at("0.0.0.0")) && !slices.Contains(urls, at("::")) {
		e.line = e.line.With(etcdMetricsFlag, strings.Join(append(urls, at(get.Host)), ","))
	}
}
