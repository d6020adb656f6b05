package drain

import (
	corev1 "k8s.io/api/core/v1"
)

// Evicts reports whether a drain of the pod's node would evict the pod.
func Evicts(pod *corev1.Pod) bool { return pod.DeletionTimestamp == nil && reasonToStay(pod, 1) == "" }
