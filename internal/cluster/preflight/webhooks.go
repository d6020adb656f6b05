package preflight

import (
	"fmt"
	"slices"
	"strings"

	admissionv1 "k8s.io/api/admissionregistration/v1"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/labels"

	"github.com/skeg-project/skeg/internal/k8s/webhooks"
)

// Write is a request that a change leads to.
type Write struct {
	webhooks.Request
	// Purpose completes "it would refuse".
	Purpose string
	// Needed is set if the rollout is sure to make the request, and cannot end without it.
	Needed bool
}

// CordonWrite is the cordon of a node.
func CordonWrite(node *corev1.Node, certain bool) Write {
	return Write{webhooks.Request{Operation: admissionv1.Update, Resource: "nodes", Labels: node.Labels}, "cordons", certain}
}

// DrainWrites are the eviction of a pod, and the creation of its replacement. A drain does not wait for the replacement.
func DrainWrites(pod *corev1.Pod, namespace *corev1.Namespace, certain bool) []Write {
	return []Write{
		{webhooks.Request{Operation: admissionv1.Create, Resource: "pods", Subresource: "eviction", Namespace: namespace}, "evictions", certain},
		{webhooks.Request{Operation: admissionv1.Create, Resource: "pods", Namespace: namespace, Labels: pod.Labels}, "the replacements of evicted pods", false},
	}
}

// ProofWrites are the requests with which restarted components prove themselves. A proof does without those that already fail.
func ProofWrites(system *corev1.Namespace) []Write {
	const purpose = "the writes that prove the new control plane"
	return []Write{
		{webhooks.Request{Operation: admissionv1.Create, Resource: "pods", Namespace: system}, purpose, false},
		{webhooks.Request{Operation: admissionv1.Create, Group: "apps", Resource: "deployments", Namespace: system}, purpose, false},
		{webhooks.Request{Operation: admissionv1.Update, Group: "coordination.k8s.io", Resource: "leases", Namespace: system}, purpose, false},
	}
}

// ProxyWrites are the update of kube-proxy's DaemonSet, and the creation of its new pods. An upgrade waits for both.
func ProxyWrites(system *corev1.Namespace, daemonSet, pods labels.Set) []Write {
	const purpose = "the new kube-proxy"
	return []Write{
		{webhooks.Request{Operation: admissionv1.Update, Group: "apps", Resource: "daemonsets", Namespace: system, Labels: daemonSet}, purpose, true},
		{webhooks.Request{Operation: admissionv1.Create, Resource: "pods", Namespace: system, Labels: pods}, purpose, true},
	}
}

// Webhooks finds the dead webhooks that would refuse some of a change's writes. rewrites is set if the change ends by rewriting
// stored objects, which may be of any kind.
func Webhooks(dead []webhooks.Admission, writes []Write, rewrites bool) (risks []Risk) {
	for _, webhook := range dead {
		var purposes []string
		needed := false
		for _, write := range writes {
			if webhook.Matches(write.Request) {
				purposes, needed = append(purposes, write.Purpose), needed || write.Needed
			}
		}
		if rewrites && webhook.Intercepts(admissionv1.Update) {
			purposes = append(purposes, "the rewriting of the stored objects that it matches")
		}
		if len(purposes) == 0 {
			continue
		}
		slices.Sort(purposes)
		risks = append(risks, Risk{
			Finding: Finding{webhook.Kind + " " + webhook.Configuration, fmt.Sprintf("a webhook fails closed and has no backend, so it would refuse %s: "+
				"repair its Service, or delete the webhook", strings.Join(slices.Compact(purposes), ", and "))},
			Detail:  fmt.Sprintf("%s: %s", webhook.Name, webhook.Backend),
			Certain: needed && !webhook.Conditional && webhook.Backend.Fault != webhooks.NotReady,
		})
	}
	return risks
}

// Conversions describes dead conversion webhooks. None is certain to matter, because the control plane starts without them.
func Conversions(dead []webhooks.Conversion) (risks []Risk) {
	for _, webhook := range dead {
		risks = append(risks, Risk{
			Finding: Finding{"CustomResourceDefinition " + webhook.Definition, "its conversion webhook has no backend, so the restarted API servers " +
				"may be unable to list its objects, and skeg to rewrite them: repair its Service"},
			Detail: webhook.Backend.String(),
		})
	}
	return risks
}
