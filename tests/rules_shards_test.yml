# For `promtool test rules`: the rules that join shards and pairs.
rule_files:
  - ../config/recording-rules.yml
  - ../config/alert-rules.yml
evaluation_interval: 1m
group_eval_order: [raild-findings, raild-totals, raild-dashboards, raild-fabric, raild-cabling, raild-itself]

tests:
  - name: a and b are a pair on shard 0, and c has shard 1. First a stops; then c's host vanishes, with its Prometheus
    interval: 1m
    input_series:
      - {series: 'raild_url_info{job="raild", instance="any", url="http://r"}', values: 1x30}
      - {series: 'up{job="raild", instance="a"}', values: 1x2 0x20}
      - {series: 'raild_ready{job="raild", instance="a"}', values: 1x2 stale}
      - {series: 'raild_snapshot_age_seconds{job="raild", instance="a"}', values: 1x2 stale}
      - {series: 'raild_interval_seconds{job="raild", instance="a"}', values: 10x2 stale}
      - {series: 'raild_shard_info{job="raild", instance="a", cluster="c", shard="0"}', values: 1x2 stale}
      - {series: 'raild_shards{job="raild", instance="a", cluster="c"}', values: 2x2 stale}
      - {series: 'up{job="raild", instance="b"}', values: 1x23}
      - {series: 'raild_ready{job="raild", instance="b"}', values: 1x23}
      - {series: 'raild_snapshot_age_seconds{job="raild", instance="b"}', values: 1x23}
      - {series: 'raild_interval_seconds{job="raild", instance="b"}', values: 10x23}
      - {series: 'raild_shard_info{job="raild", instance="b", cluster="c", shard="0"}', values: 1x23}
      - {series: 'raild_shards{job="raild", instance="b", cluster="c"}', values: 2x23}
      - {series: 'up{job="raild", instance="c"}', values: 1x8 stale}
      - {series: 'raild_ready{job="raild", instance="c"}', values: 1x8 stale}
      - {series: 'raild_snapshot_age_seconds{job="raild", instance="c"}', values: 1x8 stale}
      - {series: 'raild_interval_seconds{job="raild", instance="c"}', values: 10x8 stale}
      - {series: 'raild_shard_info{job="raild", instance="c", cluster="c", shard="1"}', values: 1x8 stale}
      - {series: 'raild_shards{job="raild", instance="c", cluster="c"}', values: 2x8 stale}
      - {series: 'raild_rail_transmit_bytes_per_second{job="raild", instance="a", rail="3", unit="x"}', values: 10x2 stale}
      - {series: 'raild_rail_transmit_bytes_per_second{job="raild", instance="b", rail="3", unit="x"}', values: 10x23}
      - {series: 'raild_rail_transmit_bytes_per_second{job="raild", instance="c", rail="3", unit="y"}', values: 20x8 stale}
      - {series: 'raild_job_transmit_bytes_per_second{job="raild", instance="a", job_id="7", rail="3"}', values: 1x2 stale}
      - {series: 'raild_job_transmit_bytes_per_second{job="raild", instance="b", job_id="7", rail="3"}', values: 1x23}
      - {series: 'raild_job_transmit_bytes_per_second{job="raild", instance="c", job_id="7", rail="3"}', values: 2x8 stale}
      - {series: 'raild_rail_receive_bytes_per_second{job="raild", instance="a", rail="3", unit="x"}', values: 10x2 stale}
      - {series: 'raild_rail_receive_bytes_per_second{job="raild", instance="b", rail="3", unit="x"}', values: 10x23}
      - {series: 'raild_rail_receive_bytes_per_second{job="raild", instance="c", rail="3", unit="y"}', values: 20x8 stale}
      - {series: 'raild_job_receive_bytes_per_second{job="raild", instance="a", job_id="7", rail="3"}', values: 1x2 stale}
      - {series: 'raild_job_receive_bytes_per_second{job="raild", instance="b", job_id="7", rail="3"}', values: 1x23}
      - {series: 'raild_job_receive_bytes_per_second{job="raild", instance="c", job_id="7", rail="3"}', values: 2x8 stale}
      - {series: 'raild_job_transmit_bytes_per_second{job="raild", instance="c", job_id="7", rail="0"}', values: 4x8 stale}
      - {series: 'raild_rail_links_down{job="raild", instance="b", rail="3", unit="x"}', values: 4x23}
      - {series: 'raild_rail_links_down{job="raild", instance="c", rail="3", unit="y"}', values: 1x8 stale}
      - {series: 'raild_job_ranks_affected{job="raild", instance="b", job_id="7", rail="3"}', values: 4x23}
      - {series: 'raild_job_ranks_affected{job="raild", instance="c", job_id="7", rail="0"}', values: 1x8 stale}
      # The first is mended while a is away.
      - {series: 'raild_finding{job="raild", instance="a", cluster="c", id="X", kind="leaf_down", severity="critical"}', values: 1x2 stale}
      - {series: 'raild_finding{job="raild", instance="b", cluster="c", id="X", kind="leaf_down", severity="critical"}', values: 1x5 stale}
      - {series: 'raild_finding{job="raild", instance="c", cluster="c", id="Y", kind="leaf_down", severity="critical"}', values: 1x8 stale}
    promql_expr_test:
      - expr: rail:raild_rail_transmit_bytes_per_second:sum + 0
        eval_time: 1m
        exp_samples: [{labels: '{job="raild", cluster="c", rail="3"}', value: 30}]
      - expr: rail:raild_rail_receive_bytes_per_second:sum + 0
        eval_time: 1m
        exp_samples: [{labels: '{job="raild", cluster="c", rail="3"}', value: 30}]
      - expr: rail:raild_rail_links_down:sum + 0
        eval_time: 1m
        exp_samples: [{labels: '{job="raild", cluster="c", rail="3"}', value: 5}]
      - expr: job_id_rail:raild_job_receive_bytes_per_second:sum + 0
        eval_time: 1m
        exp_samples: [{labels: '{job="raild", cluster="c", job_id="7", rail="3"}', value: 3}]
      - expr: job_id:raild_job_transmit_bytes_per_second:sum + 0
        eval_time: 1m
        exp_samples: [{labels: '{job="raild", cluster="c", job_id="7"}', value: 7}]
      - expr: job_id:raild_job_ranks_affected:sum + 0
        eval_time: 1m
        exp_samples: [{labels: '{job="raild", cluster="c", job_id="7"}', value: 5}]
      - expr: max(job_id_rail:raild_job_transmit_bytes_per_second:sum{rail="3"})
        eval_time: 6m
        exp_samples: [{labels: '{}', value: 3}]
      # Part of a sum must not pass for the whole.
      - expr: job_id:raild_job_transmit_bytes_per_second:sum or instance:raild_shard_info:complete
        eval_time: 10m
        exp_samples: []
      - expr: group by (instance) (instance:raild_shard_info:watching)
        eval_time: 20m
        exp_samples: [{labels: '{instance="b"}', value: 1}]
      - expr: group by (instance) (instance:raild_shard_info:covered)
        eval_time: 20m
        exp_samples: [{labels: '{instance="a"}', value: 1}, {labels: '{instance="b"}', value: 1}]
      - expr: group by (instance) (instance:raild_shard_info:held)
        eval_time: 20m
        exp_samples: [{labels: '{instance="a"}', value: 1}, {labels: '{instance="b"}', value: 1}, {labels: '{instance="c"}', value: 1}]
      - expr: group by (instance) (instance:raild_unheard:group)
        eval_time: 20m
        exp_samples: [{labels: '{instance="c"}', value: 1}]
      - expr: group by (instance) (instance:raild_status:code == 4)
        eval_time: 20m
        exp_samples: [{labels: '{instance="a"}', value: 1}, {labels: '{instance="c"}', value: 1}]
      - expr: cluster:raild_shards:missing + 0
        eval_time: 20m
        exp_samples: [{labels: '{job="raild", cluster="c"}', value: 1}]
      - expr: group by (id) (instance:raild_finding:held)
        eval_time: 4m
        exp_samples: [{labels: '{id="X"}', value: 1}, {labels: '{id="Y"}', value: 1}]
      - expr: group by (id) (instance:raild_finding:held)
        eval_time: 20m
        exp_samples: [{labels: '{id="Y"}', value: 1}]
    alert_rule_test:
      - {eval_time: 7m, alertname: RaildDown}
      - eval_time: 7m
        alertname: RaildTwinDown
        exp_alerts:
          - exp_labels: {job: raild, cluster: c, instance: a, severity: warning}
            exp_annotations:
              summary: One raild of a pair cannot be scraped.
              runbook: docs/prometheus.md#when-raild-itself-fails
              runbook_url: http://r/docs/prometheus.md#when-raild-itself-fails
              description: >-
                c: Prometheus cannot scrape raild at a. Its twin is watching, with no backup.
                Run `systemctl status raild` on its host.
      - {eval_time: 8m, alertname: RaildShardMissing}
      - eval_time: 12m
        alertname: RaildShardMissing
        exp_alerts:
          - exp_labels: {job: raild, cluster: c, severity: critical}
            exp_annotations:
              summary: A shard is not heard from, so nothing watches its units.
              runbook: docs/prometheus.md#when-raild-itself-fails
              runbook_url: http://r/docs/prometheus.md#when-raild-itself-fails
              description: >-
                c: Shards that send nothing: 1. See which are left in raild_shard_info,
                and check the hosts of the others and their remote write.

  - name: two instances with no cluster's name are not taken for a pair
    interval: 1m
    input_series:
      - {series: 'up{job="raild", instance="a"}', values: 1x2 0x9}
      - {series: 'raild_ready{job="raild", instance="a"}', values: 1x2 stale}
      - {series: 'raild_snapshot_age_seconds{job="raild", instance="a"}', values: 1x2 stale}
      - {series: 'raild_interval_seconds{job="raild", instance="a"}', values: 10x2 stale}
      - {series: 'raild_shard_info{job="raild", instance="a", shard="0"}', values: 1x2 stale}
      - {series: 'raild_shards{job="raild", instance="a"}', values: 1x2 stale}
      - {series: 'up{job="raild", instance="b"}', values: 1x9}
      - {series: 'raild_ready{job="raild", instance="b"}', values: 1x9}
      - {series: 'raild_snapshot_age_seconds{job="raild", instance="b"}', values: 1x9}
      - {series: 'raild_interval_seconds{job="raild", instance="b"}', values: 10x9}
      - {series: 'raild_shard_info{job="raild", instance="b", shard="0"}', values: 1x9}
      - {series: 'raild_shards{job="raild", instance="b"}', values: 1x9}
      - {series: 'raild_finding{job="raild", instance="a", id="X"}', values: 1x2 stale}
    promql_expr_test:
      - expr: count(instance:raild_finding:held)
        eval_time: 8m
        exp_samples: [{labels: '{}', value: 1}]
      - expr: count by (alertname) (ALERTS{alertname=~".*Down"})
        eval_time: 8m
        exp_samples: [{labels: '{alertname="RaildDown"}', value: 1}]

  - name: shards that lose a device between them; and stalls of a job with a known cause, at work, and with neither
    interval: 1m
    input_series:
      - {series: 'raild_url_info{job="raild", instance="any", url="http://r"}', values: 1x30}
      - {series: 'up{job="raild", instance="a"}', values: 1x30}
      - {series: 'raild_ready{job="raild", instance="a"}', values: 1x30}
      - {series: 'raild_snapshot_age_seconds{job="raild", instance="a"}', values: 1x30}
      - {series: 'raild_interval_seconds{job="raild", instance="a"}', values: 10x30}
      - {series: 'raild_shard_info{job="raild", instance="a", cluster="c", shard="0"}', values: 1x30}
      - {series: 'raild_shards{job="raild", instance="a", cluster="c"}', values: 2x30}
      - {series: 'up{job="raild", instance="b"}', values: 1x30}
      - {series: 'raild_ready{job="raild", instance="b"}', values: 1x30}
      - {series: 'raild_snapshot_age_seconds{job="raild", instance="b"}', values: 1x30}
      - {series: 'raild_interval_seconds{job="raild", instance="b"}', values: 10x30}
      - {series: 'raild_shard_info{job="raild", instance="b", cluster="c", shard="1"}', values: 1x30}
      - {series: 'raild_shards{job="raild", instance="b", cluster="c"}', values: 2x30}
      - {series: 'raild_fabric_devices{job="raild", instance="a", cluster="c"}', values: 10x30}
      - {series: 'raild_shard_devices{job="raild", instance="a", cluster="c", shard="0"}', values: 6x30}
      - {series: 'raild_shard_devices{job="raild", instance="b", cluster="c", shard="1"}', values: 4x4 3x25}
      - {series: 'raild_finding{job="raild", instance="a", cluster="c", id="S1", kind="job_stalled", severity="warning", job_id="1"}', values: 1x30}
      - {series: 'raild_finding{job="raild", instance="a", cluster="c", id="S2", kind="job_stalled", severity="warning", job_id="2"}', values: 1x30}
      - {series: 'raild_finding{job="raild", instance="a", cluster="c", id="S3", kind="job_stalled", severity="warning", job_id="3"}', values: 1x30}
      - {series: 'raild_finding_rank_info{job="raild", instance="b", id="L", severity="critical", job_id="1", rank="3"}', values: 1x30}
      - {series: 'raild_job_transmit_bytes_per_second{job="raild", instance="b", job_id="2", rail="0"}', values: 20000000000x30}
      - {series: 'raild_job_transmit_bytes_per_second{job="raild", instance="b", job_id="3", rail="0"}', values: 1000x30}
    promql_expr_test:
      - expr: group by (job_id) (ALERTS{alertname="RaildJobStalled"})
        eval_time: 2m
        exp_samples: [{labels: '{job_id="3"}', value: 1}]
    alert_rule_test:
      - {eval_time: 19m, alertname: RaildShardsDisagree}
      - eval_time: 21m
        alertname: RaildShardsDisagree
        exp_alerts:
          - exp_labels: {job: raild, cluster: c, severity: warning}
            exp_annotations:
              summary: The shards have different maps, so a device may be watched twice or not at all.
              runbook: docs/shards.md#when-shards-disagree
              runbook_url: http://r/docs/shards.md#when-shards-disagree
              description: "c: Compare `raild status` on each shard."

  - name: east leaves Prometheus's targets with a page open, while west is well and a drill comes and goes
    interval: 1m
    input_series:
      - {series: 'up{job="raild", instance="e"}', values: 1x3 stale}
      - {series: 'raild_shard_info{job="raild", instance="e", cluster="east", shard="0"}', values: 1x3 stale}
      - {series: 'raild_shards{job="raild", instance="e", cluster="east"}', values: 1x3 stale}
      - {series: 'raild_url_info{job="raild", instance="e", cluster="east", url="http://e"}', values: 1x3 stale}
      - {series: 'up{job="raild", instance="w"}', values: 1x20}
      - {series: 'raild_shard_info{job="raild", instance="w", cluster="west", shard="0"}', values: 1x20}
      - {series: 'raild_shards{job="raild", instance="w", cluster="west"}', values: 1x20}
      - {series: 'raild_url_info{job="raild", instance="w", cluster="west", url="http://w"}', values: 1x20}
      - {series: 'raild_finding{job="raild", instance="e", cluster="east", id="X", kind="leaf_down", severity="critical"}', values: 1x3 stale}
      - {series: 'up{job="raild-drill", instance="d"}', values: 1x3 0x5 stale}
      - {series: 'raild_shard_info{job="raild-drill", instance="d", cluster="DRILL", shard="0"}', values: 1x3 stale}
      - {series: 'raild_finding{job="raild-drill", instance="d", cluster="DRILL", id="X", kind="leaf_down", severity="critical"}', values: 1x3 stale}
    promql_expr_test:
      - expr: group by (cluster) (ALERTS{alertname="RaildLeafDown"})
        eval_time: 2m
        exp_samples: [{labels: '{cluster="east"}', value: 1}, {labels: '{cluster="DRILL"}', value: 1}]
      - expr: group by (cluster) (instance:raild_cluster:group)
        eval_time: 2m
        exp_samples: &real [{labels: '{cluster="east"}', value: 1}, {labels: '{cluster="west"}', value: 1}]
      - {expr: group by (cluster) (instance:raild_cluster:group), eval_time: 15m, exp_samples: *real}
      - expr: group by (cluster, alertname) (ALERTS{severity!="heartbeat"})
        eval_time: 8m
        exp_samples: &paged
          - {labels: '{cluster="east", alertname="RaildLeafDown"}', value: 1}
          - {labels: '{cluster="east", alertname="RaildDown"}', value: 1}
      - {expr: 'group by (cluster, alertname) (ALERTS{severity!="heartbeat"})', eval_time: 15m, exp_samples: *paged}
      - expr: group by (instance) (instance:raild_vanished:group)
        eval_time: 15m
        exp_samples: [{labels: '{instance="e"}', value: 1}]
    alert_rule_test:
      - eval_time: 15m
        alertname: RaildDown
        exp_alerts:
          - exp_labels: {job: raild, cluster: east, instance: e, severity: critical}
            exp_annotations:
              summary: raild cannot be scraped, so nothing watches the fabric.
              runbook: docs/prometheus.md#when-raild-itself-fails
              runbook_url: http://w/docs/prometheus.md#when-raild-itself-fails
              description: >-
                east: Prometheus cannot scrape raild at e. Run `systemctl status raild` on its host, or `kubectl describe` on its pod.
                Exit status 2 is a wrong configuration, and the log names the line.

  - name: a cluster that moves to another host, and an instance whose cluster is renamed, have not vanished
    interval: 1m
    input_series:
      - {series: 'up{job="raild", instance="old"}', values: 1x3 stale}
      - {series: 'raild_shard_info{job="raild", instance="old", cluster="east", shard="0"}', values: 1x3 stale}
      - {series: 'raild_shards{job="raild", instance="old", cluster="east"}', values: 1x3 stale}
      - {series: 'raild_url_info{job="raild", instance="old", cluster="east", url="http://old"}', values: 1x3 stale}
      - {series: 'up{job="raild", instance="new"}', values: _x4 1x9}
      - {series: 'raild_shard_info{job="raild", instance="new", cluster="east", shard="0"}', values: _x4 1x9}
      - {series: 'raild_shards{job="raild", instance="new", cluster="east"}', values: _x4 1x9}
      - {series: 'raild_url_info{job="raild", instance="new", cluster="east", url="http://new"}', values: _x4 1x9}
      - {series: 'up{job="raild", instance="w"}', values: 1x13}
      - {series: 'raild_shard_info{job="raild", instance="w", cluster="west", shard="0"}', values: 1x3 stale}
      - {series: 'raild_shards{job="raild", instance="w", cluster="west"}', values: 1x3 stale}
      - {series: 'raild_url_info{job="raild", instance="w", cluster="west", url="http://w"}', values: 1x3 stale}
      - {series: 'raild_shard_info{job="raild", instance="w", cluster="north", shard="0"}', values: _x4 1x9}
    promql_expr_test:
      - {expr: 'ALERTS{severity!="heartbeat"} or instance:raild_vanished:group', eval_time: 6m, exp_samples: []}

  - name: a has a window on the fault X, which its twin b sees too. More cases are in test_twin_rules.py
    interval: 1m
    input_series:
      - {series: 'raild_ready{job="raild", instance="a"}', values: 1x2}
      - {series: 'raild_snapshot_age_seconds{job="raild", instance="a"}', values: 1x2}
      - {series: 'raild_interval_seconds{job="raild", instance="a"}', values: 10x2}
      - {series: 'raild_shard_info{job="raild", instance="a", cluster="c", shard="0"}', values: 1x2}
      - {series: 'raild_maintenance_windows{job="raild", instance="a"}', values: 1x2}
      - {series: 'raild_finding_in_maintenance{job="raild", instance="a", cluster="c", shard="0", id="X"}', values: 1x2}
      - {series: 'raild_shard_info{job="raild", instance="b", cluster="c", shard="0"}', values: 1x2}
      - {series: 'raild_finding{job="raild", instance="b", cluster="c", id="X", severity="critical"}', values: 1x2}
    promql_expr_test:
      - {expr: group by (instance) (instance:raild_shard_info:able), eval_time: 2m, exp_samples: &a [{labels: '{instance="a"}', value: 1}]}
      - {expr: group by (instance) (instance:raild_shard_info:in_maintenance), eval_time: 2m, exp_samples: *a}
      - {expr: group by (instance) (instance:raild_finding_in_maintenance:timestamp == 120), eval_time: 2m, exp_samples: *a}
      - {expr: group by (instance) (instance:raild_finding:unmuted), eval_time: 2m, exp_samples: &b [{labels: '{instance="b"}', value: 1}]}
      - {expr: group by (instance) (instance:raild_finding:excused), eval_time: 2m, exp_samples: *b}
