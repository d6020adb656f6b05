package preflight

import (
	"fmt"
	"maps"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	policyv1 "k8s.io/api/policy/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/intstr"

	"github.com/skeg-project/skeg/internal/k8s/client"
	"github.com/skeg-project/skeg/internal/k8s/drain"
)

// plainControllers do nothing to help a drain. An operator that owns pods may, for example by moving a database's primary away
// from a cordoned node, and a Job's pods end by themselves.
var plainControllers = []string{"apps/v1 ReplicaSet", "apps/v1 StatefulSet", "v1 ReplicationController"}

// Drained has the nodes that a change may drain. A node's value is true if the change is sure to drain it.
type Drained map[string]bool

// Evicts reports whether the change may evict a pod.
func (d Drained) Evicts(pod *corev1.Pod) bool {
	_, drained := d[pod.Spec.NodeName]
	return drained && drain.Evicts(pod)
}

// TrimPod keeps the fields that Budgets and DrainWrites read.
func TrimPod(pod *corev1.Pod) *corev1.Pod {
	trimmed := &corev1.Pod{ObjectMeta: client.Identity(pod), Spec: corev1.PodSpec{NodeName: pod.Spec.NodeName}, Status: corev1.PodStatus{Phase: pod.Status.Phase}}
	trimmed.Labels, trimmed.OwnerReferences, trimmed.DeletionTimestamp = pod.Labels, pod.OwnerReferences, pod.DeletionTimestamp
	if mirror, is := pod.Annotations[corev1.MirrorPodAnnotationKey]; is {
		trimmed.Annotations = map[string]string{corev1.MirrorPodAnnotationKey: mirror}
	}
	if isReady(pod) {
		trimmed.Status.Conditions = []corev1.PodCondition{{Type: corev1.PodReady, Status: corev1.ConditionTrue}}
	}
	return trimmed
}

func isReady(pod *corev1.Pod) bool {
	return slices.ContainsFunc(pod.Status.Conditions, func(c corev1.PodCondition) bool {
		return c.Type == corev1.PodReady && c.Status == corev1.ConditionTrue
	})
}

// budget is a disruption budget, and what is known of the pods that it selects.
type budget struct {
	*policyv1.PodDisruptionBudget
	selector labels.Selector
	// passesOver has the controllers with a running pod that the budget does not select.
	passesOver map[types.UID]bool
}

// Budgets finds the disruption budgets that would refuse the evictions of a change. It follows the rules of the eviction API.
func Budgets(all []*policyv1.PodDisruptionBudget, pods []*corev1.Pod, drained Drained) (risks []Risk) {
	pods = slices.DeleteFunc(slices.Clone(pods), func(pod *corev1.Pod) bool {
		// No budget protects a pod that has yet to start, or that has ended.
		return metav1.GetControllerOfNoCopy(pod) == nil || slices.Contains([]corev1.PodPhase{corev1.PodPending, corev1.PodSucceeded, corev1.PodFailed}, pod.Status.Phase)
	})
	covering := coverage(all, pods)
	type blockage struct {
		budgets []*budget
		pods    []string
		certain bool
	}
	blockages := map[string]blockage{}
	for _, pod := range pods {
		budgets := covering[pod]
		if !drained.Evicts(pod) || len(budgets) == 0 || len(budgets) == 1 && budgets[0].allows(pod) {
			continue
		}
		var names []string
		certain := drained[pod.Spec.NodeName] && (len(budgets) > 1 || budgets[0].neverAllows())
		for _, b := range budgets {
			names, certain = append(names, client.Key(b)), certain && !b.mayYield(pod)
		}
		subject := "PodDisruptionBudget " + strings.Join(names, " and ")
		blockages[subject] = blockage{budgets, append(blockages[subject].pods, pod.Name), certain || blockages[subject].certain}
	}
	for _, subject := range slices.Sorted(maps.Keys(blockages)) {
		found := blockages[subject]
		risk := Risk{Finding: Finding{Subject: subject}, Certain: found.certain, Detail: found.budgets[0].numbers()}
		switch blocked := Nodes(found.pods); {
		case len(found.budgets) > 1:
			risk.Detail = ""
			risk.Message = "Kubernetes evicts no pod that has several budgets, so a drain would fail at " + blocked + ": narrow the selectors, or delete a budget"
		case found.budgets[0].neverAllows():
			risk.Message = "it allows no eviction even when all its pods are healthy, so a drain would fail at " + blocked + ": relax the budget, or add replicas"
		default:
			risk.Message = "it allows no eviction at the moment, so a drain would wait for " + blocked
		}
		risks = append(risks, risk)
	}
	return risks
}

// coverage returns the budgets that select each pod. Every pod must have a controller.
func coverage(all []*policyv1.PodDisruptionBudget, pods []*corev1.Pod) map[*corev1.Pod][]*budget {
	inNamespace := map[string][]*budget{}
	for _, b := range all {
		if selector, err := metav1.LabelSelectorAsSelector(b.Spec.Selector); err == nil {
			inNamespace[b.Namespace] = append(inNamespace[b.Namespace], &budget{b, selector, map[types.UID]bool{}})
		}
	}
	covering := map[*corev1.Pod][]*budget{}
	for _, pod := range pods {
		for _, b := range inNamespace[pod.Namespace] {
			if b.selector.Matches(labels.Set(pod.Labels)) {
				covering[pod] = append(covering[pod], b)
			} else {
				b.passesOver[metav1.GetControllerOfNoCopy(pod).UID] = true
			}
		}
	}
	return covering
}

func (b *budget) current() bool { return b.Status.ObservedGeneration >= b.Generation }

func (b *budget) allows(pod *corev1.Pod) bool {
	policy, status := b.Spec.UnhealthyPodEvictionPolicy, b.Status
	if !isReady(pod) && (policy != nil && *policy == policyv1.AlwaysAllow || status.CurrentHealthy >= status.DesiredHealthy && status.DesiredHealthy > 0) {
		return true
	}
	return b.current() && status.DisruptionsAllowed > 0
}

// neverAllows reports whether the budget needs every pod. It reads the status, in which Kubernetes has found the workloads' sizes
// and rounded the percentages.
func (b *budget) neverAllows() bool {
	status := b.Status
	// For a whole number in minAvailable, ExpectedPods counts only the pods that exist. More may follow one that is starting.
	growing := b.Spec.MinAvailable != nil && b.Spec.MinAvailable.Type == intstr.Int && status.CurrentHealthy < status.ExpectedPods
	return b.current() && !growing && status.ExpectedPods > 0 && status.DesiredHealthy >= status.ExpectedPods
}

// mayYield reports whether an operator may lift the budget from a pod once its node is cordoned. The signs are an owner of the
// budget, an operator that controls the pod, or a selector that picks among one controller's pods, as for a database's primary.
func (b *budget) mayYield(pod *corev1.Pod) bool {
	owner := metav1.GetControllerOfNoCopy(pod)
	return len(b.OwnerReferences) > 0 || !slices.Contains(plainControllers, owner.APIVersion+" "+owner.Kind) || b.passesOver[owner.UID]
}

func (b *budget) numbers() string {
	if !b.current() {
		return "its status is out of date"
	}
	return fmt.Sprintf("it needs %d healthy pods of %d, and has %d", b.Status.DesiredHealthy, b.Status.ExpectedPods, b.Status.CurrentHealthy)
}
