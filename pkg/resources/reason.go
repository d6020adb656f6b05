package resources

// ReasonCode is the machine-readable form of the Reason beside it. A Reason's wording changes between releases, and codes do not.
// A later release may add codes, and a daemon of an earlier one sets none.
type ReasonCode string

// Why a Service is not healthy.
const (
	ReasonStarting ReasonCode = "Starting"
	ReasonStopping ReasonCode = "Stopping"
	// ReasonNotReady means that the component runs, but does not pass its readiness check.
	ReasonNotReady ReasonCode = "NotReady"
	ReasonExited   ReasonCode = "Exited"
	// ReasonCannotStart means that the component cannot start, for a cause that has no code of its own.
	ReasonCannotStart    ReasonCode = "CannotStart"
	ReasonPortInUse      ReasonCode = "PortInUse"
	ReasonAddressMissing ReasonCode = "AddressMissing"
	ReasonFetchFailed    ReasonCode = "FetchFailed"
	ReasonRuntimeDown    ReasonCode = "RuntimeDown"
	// ReasonDataMissing and ReasonDataDamaged are about an etcd member's database.
	ReasonDataMissing ReasonCode = "DataMissing"
	ReasonDataDamaged ReasonCode = "DataDamaged"
)

// What a Service or a Rollout waits for.
const (
	ReasonFetching ReasonCode = "Fetching"
	// ReasonKubeletPending means that a kubelet has not yet started a static pod.
	ReasonKubeletPending ReasonCode = "KubeletPending"
)

// What a Rollout does, or waits for.
const (
	ReasonSnapshotting     ReasonCode = "Snapshotting"
	ReasonRestarting       ReasonCode = "Restarting"
	ReasonUpdatingNode     ReasonCode = "UpdatingNode"
	ReasonRevisionPending  ReasonCode = "RevisionPending"
	ReasonMirrorPodPending ReasonCode = "MirrorPodPending"
	ReasonProxyPending     ReasonCode = "ProxyPending"
	ReasonUnhealthy        ReasonCode = "Unhealthy"
	ReasonNoSpareMember    ReasonCode = "NoSpareMember"
	// ReasonUnknownStep means that a daemon which would have to act on a step is too old for that kind of step.
	ReasonUnknownStep ReasonCode = "UnknownStep"
	// ReasonNodeDown means that the rollout waits for a node that is down. ReasonNodeBehind means that the rollout is
	// finished, except on nodes that are down and will catch up when they return.
	ReasonNodeDown   ReasonCode = "NodeDown"
	ReasonNodeBehind ReasonCode = "NodeBehind"
)

// Why a Rollout holds.
const (
	// ReasonSoaking means that the rollout watches a pool that has moved, before it begins the next.
	ReasonSoaking ReasonCode = "Soaking"
	// ReasonUpgradeSoaking means that the revision has been rolled out, and that its new minor stays emulated for `rollout.soak`.
	ReasonUpgradeSoaking ReasonCode = "UpgradeSoaking"
	// ReasonEtcdSoaking means that all of etcd's members but one run a new minor, and the last waits so that there is a way back.
	ReasonEtcdSoaking ReasonCode = "EtcdSoaking"
	// ReasonWindowClosed means that the next step waits for a maintenance window.
	ReasonWindowClosed ReasonCode = "WindowClosed"
	// ReasonPoolDown means that no worker of a pool is up, so the pool cannot try the change for the later pools.
	ReasonPoolDown ReasonCode = "PoolDown"
	// ReasonPoolPaused means that the rollout is finished, except in pools that are paused.
	ReasonPoolPaused ReasonCode = "PoolPaused"
)

// Why a Rollout has stopped.
const (
	ReasonPaused     ReasonCode = "Paused"
	ReasonAborted    ReasonCode = "Aborted"
	ReasonSuperseded ReasonCode = "Superseded"
	ReasonFailed     ReasonCode = "Failed"
)

// What a Rollout says of its rewrite of stored objects.
const (
	ReasonRewriting ReasonCode = "Rewriting"
	// ReasonRewriteStalled means that Kubernetes or etcd cannot take the rewrite now.
	ReasonRewriteStalled ReasonCode = "RewriteStalled"
	// ReasonObjectsLeft means that the revision is in force, but some stored objects were not rewritten.
	ReasonObjectsLeft ReasonCode = "ObjectsLeft"
)

// ReasonNotOwned is the code of an add-on's object that exists already, and that skeg did not make.
const ReasonNotOwned ReasonCode = "NotOwned"

// ReasonAwaitingHook is the code of the hook that a chart is waiting for.
const ReasonAwaitingHook ReasonCode = "AwaitingHook"
