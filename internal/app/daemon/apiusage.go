package daemon

import (
	"context"
	"time"

	"go.uber.org/zap"
	corev1 "k8s.io/api/core/v1"

	"github.com/skeg-project/skeg/internal/cluster/apiusage"
	"github.com/skeg-project/skeg/internal/controllers/controlplane"
	"github.com/skeg-project/skeg/internal/node/statedir"
	"github.com/skeg-project/skeg/pkg/config"
)

// lastSampleTimeout is how long a hung API server can delay the machine's shutdown.
const lastSampleTimeout = 5 * time.Second

// sampleFirst adds a last sample to the hand-over of an API server, whose counts of requests end with it.
func sampleFirst(usage *apiusage.Recorder, log *zap.Logger, handOver controlplane.HandOver) controlplane.HandOver {
	return func(ctx context.Context, pod *corev1.Pod) (func(context.Context) error, error) {
		if config.ComponentName(pod.Name) == config.ComponentAPIServer {
			if err := usage.Sample(ctx); err != nil {
				log.Warn("the latest requests for deprecated APIs are not recorded", zap.Error(err))
			}
		}
		return handOver(ctx, pod)
	}
}

// sampleStopping takes the last sample of an API server whose daemon has already stopped.
func sampleStopping(ctx context.Context, dir statedir.Dir, seed statedir.Seed, node *config.Node) error {
	clients, err := clientsFromDisk(dir, seed, node)
	if err != nil {
		return err
	}
	defer clients.Close()
	ctx, cancel := context.WithTimeout(ctx, lastSampleTimeout)
	defer cancel()
	return apiusage.NewRecorder(dir, clients.APIServer(node.Address)).Sample(ctx)
}
