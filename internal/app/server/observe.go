package server

import (
	"cmp"
	"context"
	"runtime"
	"slices"
	"time"

	etcdversion "go.etcd.io/etcd/api/v3/version"

	skegv1 "github.com/skeg-project/skeg/api/skeg/v1"
	"github.com/skeg-project/skeg/internal/buildinfo"
	"github.com/skeg-project/skeg/internal/pki"
	"github.com/skeg-project/skeg/internal/plan"
	"github.com/skeg-project/skeg/pkg/config"
)

const defaultKubeconfigTTL = 12 * time.Hour

func (s *server) Kubeconfig(ctx context.Context, request *skegv1.KubeconfigRequest) (*skegv1.KubeconfigResponse, error) {
	ttl := cmp.Or(request.GetTtl().AsDuration(), defaultKubeconfigTTL)
	if ttl < 0 || ttl > pki.LeafLifetime {
		return nil, invalid("a kubeconfig's lifetime must be positive and at most %s", pki.LeafLifetime)
	}
	cluster := s.known(ctx).Head.Config
	kubeconfig, err := pki.AdminKubeconfig(s.Seed.Roots, cluster.Name, cluster.Endpoint, callerOf(ctx).name, ttl, time.Now())
	return &skegv1.KubeconfigResponse{Kubeconfig: kubeconfig}, err
}

func (s *server) Logs(request *skegv1.LogsRequest, stream skegv1.ClusterService_LogsServer) error {
	const all = -1
	tail := cmp.Or(int(request.GetTail()), all)
	if request.GetComponent() == skegv1.AuditLog {
		return s.audit.Copy(stream.Context(), tail, request.GetFollow(), chunkWriter(stream.Send))
	}
	if components := plan.Of(&s.self); !slices.Contains(components, config.ComponentName(request.GetComponent())) {
		return invalid("%q is not a component of %s; they are %v, and there is %s", request.GetComponent(), s.self.Name, components, skegv1.AuditLog)
	}
	return s.Executor.Logs(stream.Context(), request.GetComponent(), tail, request.GetFollow(), chunkWriter(stream.Send))
}

func (s *server) Version(context.Context, *skegv1.VersionRequest) (*skegv1.VersionResponse, error) {
	return &skegv1.VersionResponse{
		Node: s.self.Name, Version: buildinfo.Version(), EtcdVersion: etcdversion.Version,
		GoVersion: runtime.Version(), Platform: runtime.GOOS + "/" + runtime.GOARCH, Epoch: s.Seed.Epoch,
	}, nil
}
