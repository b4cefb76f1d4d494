# A Prometheus rule file. The chart wraps it in a PrometheusRule, keeping the
# groups whose names are enabled blocks of its values.
# Each rate's window is shorter than its "for", so one passing error alerts nobody.
groups:
  - name: platter-driver
    rules:
      - alert: PlatterControllerDown
        expr: absent(up{container="platter-controller"} == 1)
        for: 10m
        labels: {severity: critical}
        annotations:
          summary: No controller answers, so no disk is created, attached or detached.
          description: Mounted volumes keep working. Read the controller pods' events and logs.
      - alert: PlatterNodePluginDown
        expr: up{container="platter-node"} == 0
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: A node plugin does not answer, so pods with disks cannot start or stop on its node.
          description: Check the node, then the pod's events and logs.
      - alert: PlatterCloudAccessDenied
        expr: sum by (namespace, method) (rate(platter_compute_request_seconds_count{outcome="denied"}[5m])) > 0
        for: 10m
        labels: {severity: critical}
        annotations:
          summary: The Compute API refuses the controller's credentials or permissions.
          description: The log names the permission. Compare the account's role with docs/reference/permissions.md.
      - alert: PlatterCloudRateLimited
        expr: |
          sum by (namespace) (rate(platter_compute_request_seconds_count{outcome="rate_limited"}[5m]))
            / sum by (namespace) (rate(platter_compute_request_seconds_count[5m])) > 0.2
        for: 30m
        labels: {severity: warning}
        annotations:
          summary: Over a fifth of Compute API requests meet a rate limit, which slows every volume.
          description: Find what else spends the project's API quota, or raise it.
      - alert: PlatterResourcesExhausted
        expr: sum by (namespace, method_name) (rate(csi_plugin_operations_seconds_count{grpc_status_code="ResourceExhausted"}[10m])) > 0
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: Calls keep failing for lack of disk quota, of stock in a zone or of attachment slots.
          description: The events of the waiting PVC or pod say which. Raise the quota, or allow other zones or machines.
      - alert: PlatterCallsFailing
        expr: |
          sum by (namespace, method_name, grpc_status_code) (
            rate(csi_plugin_operations_seconds_count{grpc_status_code!~"OK|Aborted|ResourceExhausted", method_name!~".*Get.*"}[10m])
          ) > 0
        for: 30m
        labels: {severity: warning}
        annotations:
          summary: A CSI call keeps failing, so some PVC, pod or snapshot is stuck.
          description: The log's errors name the volume and the cause. Run kubectl platter doctor -A.
      - alert: PlatterVolumeUnhealthy
        expr: platter_node_volume_unhealthy > 0
        for: 10m
        labels: {severity: critical}
        annotations:
          summary: A volume cannot be mounted, or its filesystem is damaged, read-only, frozen or without a working disk.
          description: The labels name the volume and the reason, which docs/reference/node.md explains. Take a snapshot before any repair.
      - alert: PlatterVolumeAlmostFull
        expr: platter_volume_available_bytes / (platter_volume_available_bytes + platter_volume_used_bytes) < 0.05
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: A volume has less than 5% of its space left.
          description: Raise the PVC's request or free some space. docs/reference/growth.md shows how to make it grow by itself.
      # The forecasts go by what is used, which a resize does not disturb, and begin where automatic growth would.
      - alert: PlatterVolumeFillingUp
        expr: |
          platter_volume_available_bytes / (platter_volume_available_bytes + platter_volume_used_bytes) < 0.2
            and platter_volume_available_bytes < deriv(platter_volume_used_bytes[6h]) * 4 * 86400
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: A volume is over 80% full, and at the rate of the last six hours will be full within four days.
          description: Raise the PVC's request or free some space. docs/reference/growth.md shows how to make it grow by itself.
      - alert: PlatterInodesAlmostExhausted
        expr: platter_volume_inodes_used / platter_volume_inodes > 0.95
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: A volume has less than 5% of its inodes left, so soon no file can be created on it.
          description: Delete small files, or raise the PVC's request, which adds inodes in proportion.
      - alert: PlatterInodesRunningOut
        expr: |
          platter_volume_inodes_used / platter_volume_inodes > 0.8
            and platter_volume_inodes - platter_volume_inodes_used < deriv(platter_volume_inodes_used[6h]) * 4 * 86400
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: Over 80% of a volume's inodes are used, and at the rate of the last six hours all will be within four days.
          description: Delete small files, or raise the PVC's request, which adds inodes in proportion.
      - alert: PlatterDiskUnhealthy
        expr: max by (namespace, volume_id, reason) (platter_controller_volume_unhealthy) > 0
        for: 10m
        labels: {severity: critical}
        annotations:
          summary: A volume's disk is gone, failed, unavailable or no longer attached where Kubernetes expects it.
          description: The labels name the volume and the reason. Run kubectl platter doctor -A.
      - alert: PlatterToolMissing
        expr: count by (namespace, tool) (platter_node_missing_tool > 0)
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: The node image lacks a filesystem tool, so some volumes cannot be formatted, checked or grown.
          description: Rebuild the image with the packages that the Dockerfile installs.
  - name: platter-recovery
    rules:
      - alert: PlatterMoveStuck
        expr: sum by (namespace) (platter_recovery_moves{phase=~"Stopping|Copying|Switching|Reverting|Restoring", reason!~"Snapshotting|CreatingDisk"}) > 0
        for: 20m
        labels: {severity: critical}
        annotations:
          summary: A move has a pod down, and can go neither on nor back.
          description: kubectl platter move list -A shows it, and move status says why.
      - alert: PlatterMovedPodNotReady
        expr: sum by (namespace) (platter_recovery_moves{reason="PodNotReady"}) > 0
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: A pod has not been ready on its new disks for ten minutes.
          description: Run kubectl platter doctor -A. The old disks are still there, and move abort goes back to them.
      - alert: PlatterMoveNotFinished
        expr: max by (namespace) (platter_recovery_oldest_unfinished_move_seconds) > 7 * 86400
        for: 1h
        labels: {severity: warning}
        annotations:
          summary: A move has kept both the old and the new disks for over a week.
          description: kubectl platter move list -A shows it. Check the workload, then run move finish.
      - alert: PlatterBackupMissed
        expr: max by (namespace, schedule) (platter_recovery_backup_missed) > 0
        for: 10m
        labels: {severity: critical}
        annotations:
          summary: A SnapshotSchedule has missed a backup, or cannot take one.
          description: kubectl get snapshotschedules -A -o wide says which replica and why.
      - alert: PlatterRecoveryDown
        expr: absent(up{container="platter-recovery"} == 1)
        for: 10m
        labels: {severity: critical}
        annotations:
          summary: No recovery controller answers, so no backup is taken and no move goes on.
          description: Read the recovery pods' events and logs.
      - alert: PlatterRecoveryHalted
        expr: platter_recovery_stuck_pods{verdict="too_many"} > 0 or platter_recovery_down_nodes{verdict="too_many"} > 0
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: So many PVCs or nodes have failed together that none is recovered automatically.
          description: Look for the common cause, beginning with kubectl platter doctor -A.
      - alert: PlatterGrowthBlocked
        expr: max by (namespace, persistentvolumeclaim, reason) (platter_recovery_growth_blocked) > 0
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: A PVC has automatic growth switched on, and cannot grow.
          description: Its GrowthBlocked event says why, and docs/reference/growth.md what to do.
      - alert: PlatterPodStuck
        expr: sum by (namespace) (platter_recovery_stuck_pods) > 0 or sum by (namespace) (platter_recovery_down_nodes) > 0
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: A pod waits for a PVC that is dead, or on a node that is down.
          description: The ClaimDead or NodeDown event says why nothing was done, and kubectl platter doctor -A what to do.
