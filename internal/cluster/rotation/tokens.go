package rotation

import (
	"context"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"

	"github.com/skeg-project/skeg/internal/k8s/client"
	"github.com/skeg-project/skeg/internal/model/records"
	"github.com/skeg-project/skeg/internal/pki/pki"
	"github.com/skeg-project/skeg/pkg/config"
	"github.com/skeg-project/skeg/pkg/resources"
)

// tokenReread is how long after a kubelet's restart its pods may still use their old tokens. The kubelet writes new ones as it
// starts, and client-go reads the file once a minute.
const tokenReread = 75 * time.Second

// podsRereadingTokens blocks retirement while a node whose kubelet has just restarted runs pods.
func (w *Work) podsRereadingTokens(ctx context.Context, state *records.ClusterState, now time.Time) ([]resources.KeyDependent, error) {
	for _, node := range justRestarted(state, now) {
		pods, err := w.Kubernetes.Pods.List(ctx, client.Query[*corev1.Pod]{
			Fields: client.Field("spec.nodeName", node) + "," + client.Field("status.phase", string(corev1.PodRunning)),
		})
		if err != nil {
			return nil, err
		}
		// A static pod cannot have a token.
		if slices.ContainsFunc(pods, func(pod *corev1.Pod) bool { return pod.Annotations[corev1.MirrorPodAnnotationKey] == "" }) {
			return []resources.KeyDependent{{Kind: "Pods", Reason: "they read their new tokens within about a minute", Blocks: true}}, nil
		}
	}
	return nil, nil
}

func justRestarted(state *records.ClusterState, now time.Time) (nodes []string) {
	if r := state.Head.Rotation; r.Replaces(pki.ScopeServiceAccountKey) {
		for node, steps := range state.NodeSteps {
			if slices.ContainsFunc(steps, func(s records.NodeStep) bool {
				return s.Component == config.ComponentKubelet && s.Revision >= r.Since && now.Sub(s.Ended) < tokenReread
			}) {
				nodes = append(nodes, node)
			}
		}
	}
	return nodes
}
