package kubeapi

import corev1 "k8s.io/api/core/v1"

// Events are in the same API group as pods.
func (a *API) Events() Resource[*corev1.Event] {
	return Resource[*corev1.Event]{client: a.Pods.client, plural: "events"}
}
