# Prometheus alert rules for one skeg cluster, scraped as the job "skeg". See docs/guides/monitoring.md.
# With several clusters in one Prometheus, add `by (cluster)` to each max and sum.
groups:
  - name: skeg-nodes
    rules:
      - alert: SkegDaemonDown
        expr: up{job="skeg"} == 0
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "skegd on {{ $labels.instance }} does not answer. Its components may still run."
          next: journalctl -u skegd
      - alert: SkegNodeOutOfTouch
        expr: skeg_connected == 0
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.instance }} cannot reach an etcd that has quorum."
          next: skegctl health
      - alert: SkegComponentUnhealthy
        expr: skeg_component_healthy == 0
        for: 10m
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.component }} on {{ $labels.instance }} is not healthy."
          next: skegctl health
      - alert: SkegComponentCrashing
        expr: increase(skeg_component_restarts_total[30m]) >= 3
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.component }} on {{ $labels.instance }} keeps exiting."
          next: "skegctl logs {{ $labels.component }} -n NODE"
      - alert: SkegControllerFailing
        expr: rate(skeg_reconcile_errors_total[5m]) > 0
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.controller }} on {{ $labels.instance }} keeps failing."
          next: journalctl -u skegd
      - alert: SkegCertificateRenewalFailing
        expr: skeg_certificate_renewal_failing == 1
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} cannot renew its certificates."
          next: skegctl health
      # skeg renews a certificate with a third of its life left, so this alert means a failed renewal, or a CA near its end.
      - alert: SkegCertificateExpiring
        expr: |
          skeg_certificate_expiration_timestamp_seconds - time()
            < ignoring (certificate) group_left () clamp_max(skeg_certificate_lifetime_seconds / 4, 30 * 86400)
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.certificate }} on {{ $labels.instance }} expires in {{ $value | humanizeDuration }}."
          next: skegctl certs -n NODE
      - alert: SkegSnapshotFailing
        expr: skeg_snapshot_failing == 1
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} cannot take its scheduled snapshot."
          next: skegctl health
      - alert: SkegSnapshotOld
        expr: time() - skeg_snapshot_last_timestamp_seconds > 2 * (skeg_snapshot_interval_seconds > 0)
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "The newest snapshot on {{ $labels.instance }} is {{ $value | humanizeDuration }} old."
          next: skegctl health

  # Every control-plane node reports the metrics below, so each rule aggregates them into one alert.
  - name: skeg-cluster
    rules:
      - alert: SkegBackupFailing
        expr: max(skeg_backup_failing) == 1
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: Snapshots cannot be uploaded, or old backups cannot be deleted.
          next: skegctl health
      - alert: SkegBackupStale
        expr: max(skeg_backup_stale) == 1
        for: 15m
        labels: {severity: critical}
        annotations:
          summary: No snapshot has been uploaded for two of the scheduled intervals.
          next: skegctl health
      - alert: SkegLockNotHeld
        expr: sum by (lock) (skeg_lock_held{lock=~"leader|manifests"}) == 0
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "No node holds the {{ $labels.lock }} lock, so no node does the work that needs it."
          next: skegctl get members -o yaml
      - alert: SkegMembersOffline
        expr: max by (role) (skeg_members_offline) > 0
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "Nodes with the role {{ $labels.role }} that are offline: {{ $value }}."
          next: skegctl node list
      - alert: SkegAddonFailing
        expr: max(skeg_addons_failing) > 0
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "Add-ons that cannot be applied in full: {{ $value }}."
          next: skegctl get manifeststatuses
      - alert: SkegDriftKeepsReturning
        expr: sum(increase(skeg_drift_repairs_total[15m])) > 5
        for: 30m
        labels: {severity: warning}
        annotations:
          summary: Another writer keeps changing the objects of an add-on.
          next: skegctl get manifeststatuses -o yaml
      - alert: SkegRolloutNeedsAPerson
        expr: max by (phase) (skeg_rollout_phase{phase=~"Paused|Failed"}) == 1
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "The rollout is {{ $labels.phase }}."
          next: skegctl rollout status
      - alert: SkegRolloutStalled
        expr: |
          time() - max(skeg_rollout_advanced_timestamp_seconds) > 1800
            and max(skeg_rollout_phase{phase=~"Preparing|Rolling|Waiting"}) == 1
            unless max(skeg_rollout_holding) == 1
        labels: {severity: warning}
        annotations:
          summary: "The rollout has not advanced for {{ $value | humanizeDuration }}."
          next: skegctl rollout status
      - alert: SkegRolledBack
        expr: max(skeg_rollout_undoing) == 1 and time() - max(skeg_rollout_advanced_timestamp_seconds) < 3600
        labels: {severity: info}
        annotations:
          summary: A change failed or was aborted, and the old configuration is back in force.
          next: skegctl history
