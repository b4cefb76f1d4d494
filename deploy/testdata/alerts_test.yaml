# For promtool test rules. Each volume holds 100,000 bytes or inodes, and is sampled once a minute.
rule_files: [../chart/alerts.yaml]
evaluation_interval: 1m
tests:
  - name: space
    interval: 1m
    input_series:
      # 85% full, with ten hours left.
      - {series: 'platter_volume_used_bytes{persistentvolumeclaim="filling"}', values: 85000+25x120}
      - {series: 'platter_volume_available_bytes{persistentvolumeclaim="filling"}', values: 15000-25x120}
      # As full, with ten days left.
      - {series: 'platter_volume_used_bytes{persistentvolumeclaim="slow"}', values: 85000+1x120}
      - {series: 'platter_volume_available_bytes{persistentvolumeclaim="slow"}', values: 15000-1x120}
      # Filling as fast, and mostly free.
      - {series: 'platter_volume_used_bytes{persistentvolumeclaim="roomy"}', values: 10000+25x120}
      - {series: 'platter_volume_available_bytes{persistentvolumeclaim="roomy"}', values: 90000-25x120}
      # Like the first, and doubled after ten minutes.
      - {series: 'platter_volume_used_bytes{persistentvolumeclaim="grown"}', values: 85000+25x120}
      - {series: 'platter_volume_available_bytes{persistentvolumeclaim="grown"}', values: 15000-25x9 114750-25x110}
      - {series: 'platter_volume_used_bytes{persistentvolumeclaim="full"}', values: 96000+0x120}
      - {series: 'platter_volume_available_bytes{persistentvolumeclaim="full"}', values: 4000+0x120}
      # A read-only volume reports no free space.
      - {series: 'platter_volume_used_bytes{persistentvolumeclaim="read-only"}', values: 100000+0x120}
    promql_expr_test:
      - expr: count by (alertname, persistentvolumeclaim) (ALERTS{alertstate="firing", persistentvolumeclaim!=""})
        eval_time: 5m
        exp_samples:
          - {labels: '{alertname="PlatterVolumeAlmostFull", persistentvolumeclaim="full"}', value: 1}
      - expr: count by (alertname, persistentvolumeclaim) (ALERTS{alertstate="firing", persistentvolumeclaim!=""})
        eval_time: 30m
        exp_samples:
          - {labels: '{alertname="PlatterVolumeAlmostFull", persistentvolumeclaim="full"}', value: 1}
          - {labels: '{alertname="PlatterVolumeFillingUp", persistentvolumeclaim="filling"}', value: 1}

  - name: inodes
    interval: 1m
    input_series:
      - {series: 'platter_volume_inodes_used{persistentvolumeclaim="filling"}', values: 85000+25x60}
      - {series: 'platter_volume_inodes{persistentvolumeclaim="filling"}', values: 100000+0x60}
      - {series: 'platter_volume_inodes_used{persistentvolumeclaim="slow"}', values: 85000+1x60}
      - {series: 'platter_volume_inodes{persistentvolumeclaim="slow"}', values: 100000+0x60}
      - {series: 'platter_volume_inodes_used{persistentvolumeclaim="roomy"}', values: 10000+25x60}
      - {series: 'platter_volume_inodes{persistentvolumeclaim="roomy"}', values: 100000+0x60}
      - {series: 'platter_volume_inodes_used{persistentvolumeclaim="full"}', values: 96000+0x60}
      - {series: 'platter_volume_inodes{persistentvolumeclaim="full"}', values: 100000+0x60}
    promql_expr_test:
      - expr: count by (alertname, persistentvolumeclaim) (ALERTS{alertstate="firing", persistentvolumeclaim!=""})
        eval_time: 30m
        exp_samples:
          - {labels: '{alertname="PlatterInodesAlmostExhausted", persistentvolumeclaim="full"}', value: 1}
          - {labels: '{alertname="PlatterInodesRunningOut", persistentvolumeclaim="filling"}', value: 1}

  - name: blocked growth, across a change of leader
    interval: 1m
    input_series:
      - series: platter_recovery_growth_blocked{namespace="shop", persistentvolumeclaim="data", reason="at_ceiling", pod="a"}
        values: 1 1 1 stale
      - series: platter_recovery_growth_blocked{namespace="shop", persistentvolumeclaim="data", reason="at_ceiling", pod="b"}
        values: _ _ _ 1 1 1 1
      - series: platter_recovery_growth_blocked{namespace="shop", persistentvolumeclaim="brief", reason="refused", pod="a"}
        values: 1 1 1 stale
    promql_expr_test:
      - expr: count by (namespace, persistentvolumeclaim, reason) (ALERTS{alertname="PlatterGrowthBlocked", alertstate="firing"})
        eval_time: 6m
        exp_samples:
          - {labels: '{namespace="shop", persistentvolumeclaim="data", reason="at_ceiling"}', value: 1}

  - name: moves
    interval: 1m
    input_series:
      - {series: 'platter_recovery_moves{namespace="stuck", phase="Switching", reason="Blocked"}', values: 1+0x70}
      - {series: 'platter_recovery_moves{namespace="copying", phase="Copying", reason="CreatingDisk"}', values: 1+0x70}
      - {series: 'platter_recovery_moves{namespace="unready", phase="Starting", reason="PodNotReady"}', values: 1+0x70}
      - {series: 'platter_recovery_oldest_unfinished_move_seconds{namespace="eight-days"}', values: 691200+60x70}
      - {series: 'platter_recovery_oldest_unfinished_move_seconds{namespace="one-day"}', values: 86400+60x70}
    promql_expr_test:
      - expr: count by (alertname, namespace) (ALERTS{alertname=~"PlatterMove.*", alertstate="firing"})
        eval_time: 65m
        exp_samples:
          - {labels: '{alertname="PlatterMoveStuck", namespace="stuck"}', value: 1}
          - {labels: '{alertname="PlatterMovedPodNotReady", namespace="unready"}', value: 1}
          - {labels: '{alertname="PlatterMoveNotFinished", namespace="eight-days"}', value: 1}
