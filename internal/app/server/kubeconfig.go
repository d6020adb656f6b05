package server

import (
	"cmp"
	"context"
	"time"

	skegv1 "github.com/skeg-project/skeg/api/skeg/v1"
	"github.com/skeg-project/skeg/internal/pki/pki"
)

const defaultKubeconfigTTL = 12 * time.Hour

func (s *server) Kubeconfig(ctx context.Context, request *skegv1.KubeconfigRequest) (*skegv1.KubeconfigResponse, error) {
	ttl := cmp.Or(request.GetTtl().AsDuration(), defaultKubeconfigTTL)
	if ttl < 0 || ttl > pki.LeafLifetime {
		return nil, invalid("a kubeconfig's lifetime must be positive and at most %s", pki.LeafLifetime)
	}
	cluster := s.cachedState(ctx).Head.Config
	keys, err := s.keysFor(ctx)
	if err != nil {
		return nil, err
	}
	kubeconfig, err := pki.AdminKubeconfig(keys, cluster.Name, cluster.Endpoint, callerOf(ctx).name, ttl, time.Now())
	return &skegv1.KubeconfigResponse{Kubeconfig: kubeconfig}, err
}
