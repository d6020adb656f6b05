package config

// Check is a condition over Kubernetes objects that must hold before each step of a rollout, and again after it.
type Check struct {
	// Name is a unique DNS label. It is required.
	Name string `json:"name"`
	// Objects selects the objects to judge. It is required.
	Objects CheckedObjects `json:"objects"`
	// Each is a CEL expression that must be true for every `object`, such as `object.status.phase == "Bound"`. Without it,
	// every object must be ready, as an add-on's objects must.
	Each string `json:"each,omitempty"`
	// AllowEmpty lets the check hold when it matches no object.
	AllowEmpty bool `json:"allowEmpty,omitempty"`
	// Timeout is how long the check may stay false after a step, before that step fails. By default, it is `rollout.stepTimeout`.
	Timeout Duration `json:"timeout,omitzero"`
}

// CheckedObjects selects objects of one kind.
type CheckedObjects struct {
	// APIVersion is the objects' group and version, such as `apps/v1`. It is required.
	APIVersion string `json:"apiVersion"`
	// Kind is the objects' kind, such as `Deployment`. It is required.
	Kind string `json:"kind"`
	// Namespace limits the check to one namespace. By default, it covers all of them.
	Namespace string `json:"namespace,omitempty"`
	// Selector is a label selector, as in `kubectl get --selector`.
	Selector string `json:"selector,omitempty"`
}
