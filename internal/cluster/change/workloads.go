package change

import (
	"context"
	"fmt"
	"reflect"
	"slices"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"
	policyv1 "k8s.io/api/policy/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/skeg-project/skeg/internal/cluster/preflight"
	"github.com/skeg-project/skeg/internal/cluster/rollout"
	"github.com/skeg-project/skeg/internal/k8s/client"
	"github.com/skeg-project/skeg/internal/k8s/webhooks"
	"github.com/skeg-project/skeg/internal/model/records"
	"github.com/skeg-project/skeg/internal/model/versions"
	"github.com/skeg-project/skeg/pkg/config"
)

// workloadsTimeout allows for listing every pod and every CustomResourceDefinition.
const workloadsTimeout = 30 * time.Second

// impact is what a change does to the cluster's workloads.
type impact struct {
	cordons map[string]rollout.Cordon
	drained preflight.Drained
	// upgrades is set for any new version, newMinor for a new minor, and newProxy if nodes get a new kube-proxy.
	upgrades, newMinor, newProxy bool
}

func impactOf(state *records.ClusterState, next *records.Revision, route []config.Version) impact {
	i := impact{cordons: rollout.Cordons(state, next), drained: preflight.Drained{}, upgrades: len(route) > 0}
	i.newMinor = i.upgrades && versions.MinorOf(route[len(route)-1]) > versions.MinorOf(state.Baseline.Version)
	i.newProxy = i.upgrades && next.Config.Proxy.Enabled && len(kubeletNodes(state, next)) > 0
	if len(i.cordons) == 0 {
		return i
	}
	owed := rollout.Cordons(state, state.Head)
	for node, cordon := range i.cordons {
		// A change is not refused for the steps of an unfinished rollout that it only carries on.
		cordon.Certain = cordon.Certain && (!owed[node].Certain || cordon.Drain && !owed[node].Drain)
		if i.cordons[node] = cordon; cordon.Drain {
			i.drained[node] = cordon.Certain
		}
	}
	return i
}

// checkWorkloads finds the disruption budgets and the webhooks that would stop an upgrade, or the work on a node.
func (d *Drafter) checkWorkloads(ctx context.Context, r *report, state *records.ClusterState, next *records.Revision, route []config.Version) {
	i := impactOf(state, next, route)
	sealed := d.Adapt != nil // no pod runs in a sealed copy, so every webhook would look dead
	if d.Kubernetes == nil || sealed || len(i.cordons) == 0 && !i.upgrades {
		return
	}
	ctx, cancel := context.WithTimeout(ctx, workloadsTimeout)
	defer cancel()
	record := func(what string, risks []preflight.Risk, err error, mayRefuse bool) {
		if d.weigh(r, risks, mayRefuse); err != nil {
			r.warnings = append(r.warnings, fmt.Sprintf("%s were not checked: %v", what, err))
		}
	}
	// The way back stays open. So does a change of add-ons, which are applied first and may repair or remove the obstacle.
	mayRefuse := next.Reverts == 0 && len(Touched(state.Head, next)) == 0
	var pods []*corev1.Pod
	if len(i.drained) > 0 {
		budgets, err := d.Kubernetes.Budgets.List(ctx, client.Query[*policyv1.PodDisruptionBudget]{})
		if err == nil {
			pods, err = d.Kubernetes.Pods.List(ctx, client.Query[*corev1.Pod]{Trim: preflight.TrimPod})
		}
		record("disruption budgets and evictions", preflight.Budgets(budgets, pods, i.drained), err, mayRefuse)
	}
	risks, err := d.admissionRisks(ctx, i, pods)
	record("admission webhooks", risks, err, mayRefuse && !mayEscapeWebhooks(&state.Head.Config, &next.Config))
	if i.newMinor {
		dead, err := webhooks.DeadConversion(ctx, d.Kubernetes)
		record("conversion webhooks", preflight.Conversions(dead), err, false)
	}
}

// mayEscapeWebhooks reports whether the API servers may call no webhooks, or the control plane gets new settings. Those come
// before the work on nodes, and may bring a webhook's pods or endpoints back.
func mayEscapeWebhooks(old, next *config.Cluster) bool {
	disabled := slices.ContainsFunc(next.APIServer.ExtraArgs["disable-admission-plugins"], func(plugins string) bool {
		return strings.Contains(plugins, "AdmissionWebhook")
	})
	return disabled || slices.ContainsFunc(
		[]config.ComponentName{config.ComponentAPIServer, config.ComponentControllerManager, config.ComponentScheduler},
		func(name config.ComponentName) bool {
			return !reflect.DeepEqual(old.Component(name), next.Component(name))
		})
}

func (d *Drafter) admissionRisks(ctx context.Context, i impact, pods []*corev1.Pod) ([]preflight.Risk, error) {
	dead, err := webhooks.DeadAdmission(ctx, d.Kubernetes)
	if len(dead) == 0 {
		return nil, err
	}
	writes, err := d.writes(ctx, i, pods)
	return preflight.Webhooks(dead, writes, i.newMinor), err
}

// writes returns the requests that a change leads to, with the labels by which webhooks choose them.
func (d *Drafter) writes(ctx context.Context, i impact, pods []*corev1.Pod) (writes []preflight.Write, _ error) {
	nodes, err := d.Nodes(ctx)
	if err != nil {
		return nil, err
	}
	for _, node := range nodes {
		if cordon, cordoned := i.cordons[node.Name]; cordoned {
			// A node that is cordoned already may need no write.
			writes = append(writes, preflight.CordonWrite(node, cordon.Certain && !node.Spec.Unschedulable))
		}
	}
	all, err := d.Kubernetes.Namespaces.List(ctx, client.Query[*corev1.Namespace]{})
	if err != nil {
		return nil, err
	}
	namespaces := map[string]*corev1.Namespace{}
	for _, namespace := range all {
		namespaces[namespace.Name] = namespace
	}
	for _, pod := range pods {
		if namespace := namespaces[pod.Namespace]; namespace != nil && i.drained.Evicts(pod) {
			writes = append(writes, preflight.DrainWrites(pod, namespace, i.drained[pod.Spec.NodeName])...)
		}
	}
	system := namespaces[metav1.NamespaceSystem]
	if i.upgrades {
		writes = append(writes, preflight.ProofWrites(system)...)
	}
	if i.newProxy {
		proxy, err := d.Kubernetes.DaemonSets.In(metav1.NamespaceSystem).Get(ctx, "kube-proxy")
		if err == nil {
			writes = append(writes, preflight.ProxyWrites(system, proxy.Labels, proxy.Spec.Template.Labels)...)
		} else if !apierrors.IsNotFound(err) {
			return nil, err
		}
	}
	return writes, nil
}

// weigh refuses the change for each certain risk if mayRefuse is set, and warns of the others.
func (d *Drafter) weigh(r *report, risks []preflight.Risk, mayRefuse bool) {
	for _, risk := range risks {
		text := risk.String()
		if risk.Detail != "" && !d.restricted() {
			text += " (" + risk.Detail + ")"
		}
		list := &r.warnings
		if risk.Certain && mayRefuse {
			list = &r.findings
		}
		if !slices.Contains(*list, text) {
			*list = append(*list, text)
		}
	}
}
