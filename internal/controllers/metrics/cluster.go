package metrics

import (
	"github.com/skeg-project/skeg/internal/cluster/rollout"
	"github.com/skeg-project/skeg/internal/model/records"
	"github.com/skeg-project/skeg/pkg/config"
	"github.com/skeg-project/skeg/pkg/resources"
)

// Metrics about the cluster. Only control-plane nodes serve them.
var (
	lockHeld = describe("skeg_lock_held", "1 while this node holds a lock.", "lock")

	members        = describe("skeg_members", "Nodes that have joined the cluster.", "role")
	membersOffline = describe("skeg_members_offline", "Nodes that have joined, and whose daemon is out of touch.", "role")

	addonsFailing = describe("skeg_addons_failing", "Add-ons that cannot be read, or that have an object which is refused or in conflict.")
	addonObjects  = describe("skeg_addon_objects", "Objects of all add-ons.", "state")

	rolloutRevision = describe("skeg_rollout_revision", "The revision of the newest rollout.")
	rolloutPhase    = describe("skeg_rollout_phase", "1 for the phase that the newest rollout is in.", "phase")
	rolloutSteps    = describe("skeg_rollout_steps", "Steps of the newest rollout.", "state")
	rolloutAdvanced = describe("skeg_rollout_advanced_timestamp_seconds", "When the newest rollout last changed.")
	rolloutHolding  = describe("skeg_rollout_holding", "1 while the newest rollout waits for a soak, a maintenance window or a paused pool, or at the hold of a rotation.")
	rolloutUnmet    = describe("skeg_rollout_checks_unmet", "Checks that do not hold, and that the newest rollout waits for.")
	rolloutUndoing  = describe("skeg_rollout_undoing", "1 if the newest rollout is the way back from one that failed or was aborted.")

	upgradeSoaking = describe("skeg_upgrade_soaking", "1 while a new minor soaks, and the upgrade can be undone.")
	upgradeSoakEnd = describe("skeg_upgrade_soak_end_timestamp_seconds", "The earliest end of that soak, or 0.")
)

func collectLocks(out samples, cluster *records.ClusterState, node string) {
	for _, lock := range []records.Lock{records.LockLeader, records.LockManifests, records.LockNodes, records.LockMaintenance, records.LockBackups} {
		out.gauge(lockHeld, boolValue(cluster.Holders[lock] == node), string(lock))
	}
}

func collectMembers(out samples, cluster *records.ClusterState) {
	joined, offline := map[config.Role]float64{}, map[config.Role]float64{}
	for name, member := range cluster.Members {
		if cluster.Joined(member) || member.Former {
			joined[member.Role]++
			offline[member.Role] += boolValue(!cluster.Online[name])
		}
	}
	for _, role := range []config.Role{config.RoleControlPlane, config.RoleWorker} {
		out.gauge(members, joined[role], string(role))
		out.gauge(membersOffline, offline[role], string(role))
	}
}

func collectAddons(out samples, cluster *records.ClusterState) {
	var failing float64
	var sum resources.ManifestStatusSpec
	for _, status := range cluster.Statuses {
		failing += boolValue(status.Failed > 0 || status.Error != "")
		sum.Applied, sum.Ready, sum.Failed, sum.Pending = sum.Applied+status.Applied, sum.Ready+status.Ready, sum.Failed+status.Failed, sum.Pending+status.Pending
	}
	out.gauge(addonsFailing, failing)
	// The count Applied includes Ready. The metric's states must not overlap, so that they add up to the total.
	for state, count := range map[string]int{"Ready": sum.Ready, "Unready": sum.Applied - sum.Ready, "Failed": sum.Failed, "Pending": sum.Pending} {
		out.gauge(addonObjects, float64(count), state)
	}
}

// collectRollout leaves out the phases Superseded and RolledBack, which only an older rollout can be in.
func collectRollout(out samples, cluster *records.ClusterState) {
	r := rollout.Of(cluster, cluster.Head.Time)
	out.gauge(rolloutRevision, float64(r.Revision))
	out.gauge(rolloutAdvanced, timestamp(r.Advanced))
	out.gauge(rolloutHolding, boolValue(rollout.Holds(r)))
	out.gauge(rolloutUnmet, float64(len(rollout.AwaitedChecks(r))))
	out.gauge(rolloutUndoing, boolValue(cluster.Head.Undoes != 0))
	var soakEnd float64
	if rollout.Soaking(cluster) {
		soakEnd = timestamp(rollout.SoakStatus(cluster.Baseline, cluster.Head).Until)
	}
	out.gauge(upgradeSoaking, boolValue(rollout.Soaking(cluster)))
	out.gauge(upgradeSoakEnd, soakEnd)
	for _, phase := range []resources.Phase{
		resources.PhasePreparing, resources.PhaseRolling, resources.PhaseWaiting, resources.PhasePaused, resources.PhaseComplete, resources.PhaseFailed,
	} {
		out.gauge(rolloutPhase, boolValue(r.Phase == phase), string(phase))
	}
	steps := map[resources.StepState]float64{}
	for _, step := range rollout.Detailed(cluster, r).Steps {
		steps[step.State]++
	}
	for _, state := range []resources.StepState{resources.StepPending, resources.StepRunning, resources.StepDone, resources.StepFailed} {
		out.gauge(rolloutSteps, steps[state], string(state))
	}
}
