package versions

import "slices"

// Removal tells when Kubernetes stopped serving some kinds at one API version.
type Removal struct {
	// In is the first minor that does not serve them.
	In         Minor
	APIVersion string
	// Replacement is the API version to use instead. It is empty if the kinds are gone altogether.
	Replacement string
	kinds       []string
}

var (
	workloadKinds    = []string{"ControllerRevision", "DaemonSet", "Deployment", "ReplicaSet", "StatefulSet"}
	flowControlKinds = []string{"FlowSchema", "PriorityLevelConfiguration"}
	policyKinds      = []string{"ValidatingAdmissionPolicy", "ValidatingAdmissionPolicyBinding"}
	deviceKinds      = []string{"DeviceClass", "ResourceClaim", "ResourceClaimTemplate", "ResourceSlice"}
)

// removals lists only kinds that can be stored. It includes minors older than the supported ones, because old manifests
// still use those APIs.
var removals = []Removal{
	{16, "apps/v1beta1", "apps/v1", workloadKinds},
	{16, "apps/v1beta2", "apps/v1", workloadKinds},
	{16, "extensions/v1beta1", "apps/v1", workloadKinds},
	{16, "extensions/v1beta1", "networking.k8s.io/v1", []string{"NetworkPolicy"}},
	{16, "extensions/v1beta1", "", []string{"PodSecurityPolicy"}},
	{22, "admissionregistration.k8s.io/v1beta1", "admissionregistration.k8s.io/v1", []string{"MutatingWebhookConfiguration", "ValidatingWebhookConfiguration"}},
	{22, "apiextensions.k8s.io/v1beta1", "apiextensions.k8s.io/v1", []string{"CustomResourceDefinition"}},
	{22, "apiregistration.k8s.io/v1beta1", "apiregistration.k8s.io/v1", []string{"APIService"}},
	{22, "certificates.k8s.io/v1beta1", "certificates.k8s.io/v1", []string{"CertificateSigningRequest"}},
	{22, "coordination.k8s.io/v1beta1", "coordination.k8s.io/v1", []string{"Lease"}},
	{22, "extensions/v1beta1", "networking.k8s.io/v1", []string{"Ingress"}},
	{22, "networking.k8s.io/v1beta1", "networking.k8s.io/v1", []string{"Ingress", "IngressClass"}},
	{22, "rbac.authorization.k8s.io/v1beta1", "rbac.authorization.k8s.io/v1", []string{"ClusterRole", "ClusterRoleBinding", "Role", "RoleBinding"}},
	{22, "scheduling.k8s.io/v1beta1", "scheduling.k8s.io/v1", []string{"PriorityClass"}},
	{22, "storage.k8s.io/v1beta1", "storage.k8s.io/v1", []string{"CSIDriver", "CSINode", "StorageClass", "VolumeAttachment"}},
	{25, "autoscaling/v2beta1", "autoscaling/v2", []string{"HorizontalPodAutoscaler"}},
	{25, "batch/v1beta1", "batch/v1", []string{"CronJob"}},
	{25, "discovery.k8s.io/v1beta1", "discovery.k8s.io/v1", []string{"EndpointSlice"}},
	{25, "events.k8s.io/v1beta1", "events.k8s.io/v1", []string{"Event"}},
	{25, "node.k8s.io/v1beta1", "node.k8s.io/v1", []string{"RuntimeClass"}},
	{25, "policy/v1beta1", "policy/v1", []string{"PodDisruptionBudget"}},
	{25, "policy/v1beta1", "", []string{"PodSecurityPolicy"}},
	{26, "autoscaling/v2beta2", "autoscaling/v2", []string{"HorizontalPodAutoscaler"}},
	{26, "flowcontrol.apiserver.k8s.io/v1beta1", "flowcontrol.apiserver.k8s.io/v1", flowControlKinds},
	{27, "storage.k8s.io/v1beta1", "storage.k8s.io/v1", []string{"CSIStorageCapacity"}},
	{29, "flowcontrol.apiserver.k8s.io/v1beta2", "flowcontrol.apiserver.k8s.io/v1", flowControlKinds},
	{29, "networking.k8s.io/v1alpha1", "", []string{"ClusterCIDR"}},
	{31, "resource.k8s.io/v1alpha2", "resource.k8s.io/v1alpha3", deviceKinds},
	{31, "resource.k8s.io/v1alpha2", "resource.k8s.io/v1alpha3", []string{"PodSchedulingContext"}},
	{31, "resource.k8s.io/v1alpha2", "", []string{"ResourceClaimParameters", "ResourceClass", "ResourceClassParameters"}},
	{32, "admissionregistration.k8s.io/v1alpha1", "admissionregistration.k8s.io/v1", policyKinds},
	{32, "coordination.k8s.io/v1alpha1", "coordination.k8s.io/v1alpha2", []string{"LeaseCandidate"}},
	{32, "flowcontrol.apiserver.k8s.io/v1beta3", "flowcontrol.apiserver.k8s.io/v1", flowControlKinds},
	{32, "resource.k8s.io/v1alpha3", "", []string{"PodSchedulingContext"}},
	{33, "networking.k8s.io/v1alpha1", "networking.k8s.io/v1", []string{"IPAddress", "ServiceCIDR"}},
	{34, "admissionregistration.k8s.io/v1beta1", "admissionregistration.k8s.io/v1", policyKinds},
	{34, "resource.k8s.io/v1alpha3", "resource.k8s.io/v1", deviceKinds},
	{35, "certificates.k8s.io/v1alpha1", "certificates.k8s.io/v1beta1", []string{"PodCertificateRequest"}},
	{35, "storage.k8s.io/v1alpha1", "storage.k8s.io/v1", []string{"VolumeAttributesClass"}},
	{35, "storagemigration.k8s.io/v1alpha1", "storagemigration.k8s.io/v1beta1", []string{"StorageVersionMigration"}},
	{36, "scheduling.k8s.io/v1alpha1", "scheduling.k8s.io/v1alpha2", []string{"Workload"}},
	{37, "certificates.k8s.io/v1alpha1", "certificates.k8s.io/v1", []string{"ClusterTrustBundle"}},
	{37, "networking.k8s.io/v1beta1", "networking.k8s.io/v1", []string{"IPAddress", "ServiceCIDR"}},
	{37, "scheduling.k8s.io/v1alpha2", "scheduling.k8s.io/v1beta1", []string{"PodGroup", "Workload"}},
	{37, "storage.k8s.io/v1beta1", "storage.k8s.io/v1", []string{"VolumeAttributesClass"}},
}

// goneResources maps "plural.group" to the first minor that no longer serves the resource at any version.
var goneResources = map[string]Minor{
	"resourceclaimparameters.resource.k8s.io": 31,
	"resourceclasses.resource.k8s.io":         31,
	"resourceclassparameters.resource.k8s.io": 31,
	"podschedulingcontexts.resource.k8s.io":   32,
}

// Removed reports whether m has stopped serving a kind at an API version.
func Removed(m Minor, apiVersion, kind string) (Removal, bool) {
	for _, removal := range removals {
		if removal.In <= m && removal.APIVersion == apiVersion && slices.Contains(removal.kinds, kind) {
			return removal, true
		}
	}
	return Removal{}, false
}

// RemovedIn returns the API versions of a kind that m is the first minor not to serve.
func RemovedIn(m Minor, kind string) (apiVersions []string) {
	for _, removal := range removals {
		if removal.In == m && slices.Contains(removal.kinds, kind) {
			apiVersions = append(apiVersions, removal.APIVersion)
		}
	}
	return apiVersions
}

// Gone reports whether m no longer serves a resource at any version, and since which minor. The resource is "plural.group".
func Gone(m Minor, resource string) (since Minor, gone bool) {
	since, known := goneResources[resource]
	return since, known && since <= m
}
