# For `promtool test rules`. Every rule has a case, and test_shipped.py checks that it does.
rule_files:
  - ../config/recording-rules.yml
  - ../config/alert-rules.yml
evaluation_interval: 1m
group_eval_order: [raild-findings, raild-totals, raild-dashboards, raild-fabric, raild-cabling, raild-itself]

tests:
  - name: a dead leaf pages, holds while raild is down and starting, and resolves only when raild says so
    interval: 1m
    input_series:
      - {series: 'raild_url_info{job="raild", instance="any", url="http://r"}', values: 1x30}
      - series: up{job="raild", instance="a"}
        values: 1 1 1 0x19 1 1 1 0 0
      - series: raild_ready{job="raild", instance="a"}
        values: 1 1 1 stale _x19 0 1 1 stale
      - series: raild_finding{job="raild", instance="a", cluster="prod", id="L", kind="leaf_down", severity="critical", switch="leaf04", rail="3"}
        values: _ 1 1 stale _x20 1 stale
      - series: raild_finding_info{job="raild", instance="a", cluster="prod", id="L", summary="leaf04 (rail 3) is down", jobs="4242 (rank 3)", action="Check it.", url="http://r/?finding=L"}
        values: _ 1 1 stale _x20 1 stale
      # Another cluster has a leaf of the same name, and so a finding of the same id.
      - series: raild_finding_info{job="raild", instance="b", cluster="other", id="L", summary="not this one"}
        values: 1x30
    promql_expr_test:
      - expr: count(instance:raild_finding:held)
        eval_time: 20m
        exp_samples: [{labels: "{}", value: 1}]
      - expr: count(instance:raild_finding_info:held{cluster="prod"})
        eval_time: 20m
        exp_samples: [{labels: "{}", value: 1}]
    alert_rule_test:
      - {eval_time: 0m, alertname: RaildLeafDown}
      - eval_time: 1m
        alertname: RaildLeafDown
        exp_alerts: &leaf
          - exp_labels: {job: raild, cluster: prod, id: L, kind: leaf_down, severity: critical, switch: leaf04, rail: 3}
            exp_annotations:
              summary: A leaf switch is down.
              runbook: docs/findings.md#leaf_down
              runbook_url: http://r/docs/findings.md#leaf_down
              description: "prod: leaf04 (rail 3) is down. Affected jobs: 4242 (rank 3). Check it."
              link: http://r/?finding=L
      - {eval_time: 20m, alertname: RaildLeafDown, exp_alerts: *leaf}
      - {eval_time: 23m, alertname: RaildLeafDown, exp_alerts: *leaf}
      - {eval_time: 25m, alertname: RaildLeafDown}
      # A later outage of raild does not bring it back.
      - {eval_time: 27m, alertname: RaildLeafDown}

  - name: each kind of finding has its alert, with the finding's own severity, once for two instances
    interval: 1m
    input_series:
      - {series: 'raild_url_info{job="raild", instance="any", url="http://r"}', values: 1x30}
      - {series: 'raild_finding{job="raild", instance="a", id="B", kind="monitor_blind", severity="critical"}', values: 1 1}
      - {series: 'raild_finding{job="raild", instance="b", id="B", kind="monitor_blind", severity="critical"}', values: 1 1}
      - {series: 'raild_finding{job="raild", instance="a", id="T", kind="target_unreachable", severity="warning"}', values: 1 1}
      - {series: 'raild_finding{job="raild", instance="a", id="E", kind="ecmp_imbalance", severity="warning"}', values: 1 1}
      - {series: 'raild_finding{job="raild", instance="a", id="Q", kind="qp_skew", severity="info"}', values: 1 1}
      - {series: 'raild_finding_info{job="raild", instance="a", id="B", summary="Blind", action="Act.", url="b"}', values: 1 1}
      - {series: 'raild_finding_info{job="raild", instance="a", id="T", summary="Silent", action="Act.", url="t"}', values: 1 1}
      - {series: 'raild_finding_info{job="raild", instance="a", id="E", summary="Uneven", action="Act.", url="e"}', values: 1 1}
      - {series: 'raild_finding_info{job="raild", instance="a", id="Q", summary="{{ 1 }}", action="Act.", url="q"}', values: 1 1}
    alert_rule_test:
      - {eval_time: 1m, alertname: RaildLeafDown}
      - eval_time: 1m
        alertname: RaildMonitorBlind
        exp_alerts:
          - exp_labels: {job: raild, id: B, kind: monitor_blind, severity: critical}
            exp_annotations:
              {summary: raild cannot see the fabric., runbook: "docs/findings.md#monitor_blind", runbook_url: "http://r/docs/findings.md#monitor_blind", description: Blind. Act., link: b}
      - eval_time: 1m
        alertname: RaildTargetUnreachable
        exp_alerts:
          - exp_labels: {job: raild, id: T, kind: target_unreachable, severity: warning}
            exp_annotations:
              summary: A switch, a node or the scheduler does not answer raild.
              runbook: docs/findings.md#target_unreachable
              runbook_url: http://r/docs/findings.md#target_unreachable
              description: Silent. Act.
              link: t
      - eval_time: 1m
        alertname: RaildEcmpImbalance
        exp_alerts:
          - exp_labels: {job: raild, id: E, kind: ecmp_imbalance, severity: warning}
            exp_annotations:
              summary: One link of an equal-cost group is congested while others have room.
              runbook: docs/findings.md#ecmp_imbalance
              runbook_url: http://r/docs/findings.md#ecmp_imbalance
              description: Uneven. Act.
              link: e
      - eval_time: 1m
        alertname: RaildQpSkew
        exp_alerts:
          - exp_labels: {job: raild, id: Q, kind: qp_skew, severity: info}
            exp_annotations:
              summary: One port of a dual-port NIC is congested while the other has room.
              runbook: docs/findings.md#qp_skew
              runbook_url: http://r/docs/findings.md#qp_skew
              description: "{{ 1 }}. Act."
              link: q

  - name: a session that is down has its alert, and a gap in the cabling pages when it has cut a job
    interval: 1m
    input_series:
      - {series: 'raild_url_info{job="raild", instance="any", url="http://r"}', values: 1x30}
      - {series: 'raild_finding{job="raild", instance="a", id="B", kind="bgp_down", severity="critical"}', values: 1 1}
      - {series: 'raild_finding{job="raild", instance="a", id="B", kind="leaf_missing", severity="critical"}', values: 1 1}
      - {series: 'raild_finding_info{job="raild", instance="a", id="B", summary="Cut", jobs="7", action="Act.", url="b"}', values: 1 1}
    alert_rule_test:
      - eval_time: 1m
        alertname: RaildBgpDown
        exp_alerts:
          - exp_labels: {job: raild, id: B, kind: bgp_down, severity: critical}
            exp_annotations: {summary: A BGP session is down on a link that is up., runbook: "docs/findings.md#bgp_down", runbook_url: "http://r/docs/findings.md#bgp_down", description: "Cut. Affected jobs: 7. Act.", link: b}
      - eval_time: 1m
        alertname: RaildLeafMissing
        exp_alerts:
          - exp_labels: {job: raild, id: B, kind: leaf_missing, severity: critical}
            exp_annotations: {summary: A unit lacks the leaf of one rail., runbook: "docs/findings.md#leaf_missing", runbook_url: "http://r/docs/findings.md#leaf_missing", description: "Cut. Affected jobs: 7. Act.", link: b}

  - name: drops have their alert
    interval: 1m
    input_series:
      - {series: 'raild_url_info{job="raild", instance="any", url="http://r"}', values: 1x30}
      - {series: 'raild_finding{job="raild", instance="a", id="D", kind="packet_drops", severity="warning"}', values: 1 1}
      - {series: 'raild_finding_info{job="raild", instance="a", id="D", summary="Drops", jobs="7", mounts="leaf04 in rack A1 U42", action="Act.", url="d"}', values: 1 1}
    alert_rule_test:
      - eval_time: 1m
        alertname: RaildPacketDrops
        exp_alerts:
          - exp_labels: {job: raild, id: D, kind: packet_drops, severity: warning}
            exp_annotations: {summary: A port is dropping packets., runbook: "docs/findings.md#packet_drops", runbook_url: "http://r/docs/findings.md#packet_drops", description: "Drops. Where: leaf04 in rack A1 U42. Affected jobs: 7. Act.", link: d}

  - name: each kind of miscabling has its alert
    interval: 1m
    input_series:
      - {series: 'raild_url_info{job="raild", instance="any", url="http://r"}', values: 1x30}
      - {series: 'raild_finding{job="raild", instance="a", id="C", kind="cable_swap", severity="warning"}', values: 1 1}
      - {series: 'raild_finding{job="raild", instance="a", id="C", kind="wrong_rail", severity="warning"}', values: 1 1}
      - {series: 'raild_finding{job="raild", instance="a", id="C", kind="wrong_unit", severity="warning"}', values: 1 1}
      - {series: 'raild_finding{job="raild", instance="a", id="C", kind="nic_missing", severity="warning"}', values: 1 1}
      - {series: 'raild_finding{job="raild", instance="a", id="C", kind="leaf_missing", severity="warning"}', values: 1 1}
      - {series: 'raild_finding{job="raild", instance="a", id="C", kind="uplink_missing", severity="warning"}', values: 1 1}
      - {series: 'raild_finding{job="raild", instance="a", id="C", kind="link_degraded", severity="warning"}', values: 1 1}
      - {series: 'raild_finding{job="raild", instance="a", id="C", kind="oversubscribed", severity="warning"}', values: 1 1}
      - {series: 'raild_finding{job="raild", instance="a", id="C", kind="plan_mismatch", severity="warning"}', values: 1 1}
      - {series: 'raild_finding{job="raild", instance="a", id="C", kind="port_order", severity="info"}', values: 1 1}
      - {series: 'raild_finding{job="raild", instance="a", id="C", kind="gpu_affinity", severity="warning"}', values: 1 1}
      - {series: 'raild_finding{job="raild", instance="a", id="C", kind="unidentified", severity="info"}', values: 1 1}
      - {series: 'raild_finding_info{job="raild", instance="a", id="C", summary="Odd", action="Act.", url="c"}', values: 1 1}
    alert_rule_test:
      - eval_time: 1m
        alertname: RaildCableSwap
        exp_alerts:
          - exp_labels: {job: raild, id: C, kind: cable_swap, severity: warning}
            exp_annotations: {summary: Two cables are swapped., runbook: "docs/findings.md#cable_swap", runbook_url: "http://r/docs/findings.md#cable_swap", description: Odd. Act., link: c}
      - eval_time: 1m
        alertname: RaildWrongRail
        exp_alerts:
          - exp_labels: {job: raild, id: C, kind: wrong_rail, severity: warning}
            exp_annotations: {summary: A NIC is cabled to a leaf of another rail., runbook: "docs/findings.md#wrong_rail", runbook_url: "http://r/docs/findings.md#wrong_rail", description: Odd. Act., link: c}
      - eval_time: 1m
        alertname: RaildWrongUnit
        exp_alerts:
          - exp_labels: {job: raild, id: C, kind: wrong_unit, severity: warning}
            exp_annotations: {summary: A NIC is cabled to a leaf of another unit., runbook: "docs/findings.md#wrong_unit", runbook_url: "http://r/docs/findings.md#wrong_unit", description: Odd. Act., link: c}
      - eval_time: 1m
        alertname: RaildNicMissing
        exp_alerts:
          - exp_labels: {job: raild, id: C, kind: nic_missing, severity: warning}
            exp_annotations: {summary: A node lacks a link that its peers have., runbook: "docs/findings.md#nic_missing", runbook_url: "http://r/docs/findings.md#nic_missing", description: Odd. Act., link: c}
      - eval_time: 1m
        alertname: RaildLeafMissing
        exp_alerts:
          - exp_labels: {job: raild, id: C, kind: leaf_missing, severity: warning}
            exp_annotations: {summary: A unit lacks the leaf of one rail., runbook: "docs/findings.md#leaf_missing", runbook_url: "http://r/docs/findings.md#leaf_missing", description: Odd. Act., link: c}
      - eval_time: 1m
        alertname: RaildUplinkMissing
        exp_alerts:
          - exp_labels: {job: raild, id: C, kind: uplink_missing, severity: warning}
            exp_annotations: {summary: A switch has fewer uplinks than its peers., runbook: "docs/findings.md#uplink_missing", runbook_url: "http://r/docs/findings.md#uplink_missing", description: Odd. Act., link: c}
      - eval_time: 1m
        alertname: RaildLinkDegraded
        exp_alerts:
          - exp_labels: {job: raild, id: C, kind: link_degraded, severity: warning}
            exp_annotations: {summary: A link is slower than its peers., runbook: "docs/findings.md#link_degraded", runbook_url: "http://r/docs/findings.md#link_degraded", description: Odd. Act., link: c}
      - eval_time: 1m
        alertname: RaildOversubscribed
        exp_alerts:
          - exp_labels: {job: raild, id: C, kind: oversubscribed, severity: warning}
            exp_annotations: {summary: A leaf has more NICs than its uplinks can carry., runbook: "docs/findings.md#oversubscribed", runbook_url: "http://r/docs/findings.md#oversubscribed", description: Odd. Act., link: c}
      - eval_time: 1m
        alertname: RaildPlanMismatch
        exp_alerts:
          - exp_labels: {job: raild, id: C, kind: plan_mismatch, severity: warning}
            exp_annotations: {summary: A cable is not where the plan has it., runbook: "docs/findings.md#plan_mismatch", runbook_url: "http://r/docs/findings.md#plan_mismatch", description: Odd. Act., link: c}
      - eval_time: 1m
        alertname: RaildPortOrder
        exp_alerts:
          - exp_labels: {job: raild, id: C, kind: port_order, severity: info}
            exp_annotations: {summary: A cable is on an unusual port of the right leaf., runbook: "docs/findings.md#port_order", runbook_url: "http://r/docs/findings.md#port_order", description: Odd. Act., link: c}
      - eval_time: 1m
        alertname: RaildGpuAffinity
        exp_alerts:
          - exp_labels: {job: raild, id: C, kind: gpu_affinity, severity: warning}
            exp_annotations: {summary: A GPU lacks the nearby NIC that it has on other nodes., runbook: "docs/findings.md#gpu_affinity", runbook_url: "http://r/docs/findings.md#gpu_affinity", description: Odd. Act., link: c}
      - eval_time: 1m
        alertname: RaildUnidentified
        exp_alerts:
          - exp_labels: {job: raild, id: C, kind: unidentified, severity: info}
            exp_annotations: {summary: Some InfiniBand adapters have no known host., runbook: "docs/findings.md#unidentified", runbook_url: "http://r/docs/findings.md#unidentified", description: Odd. Act., link: c}

  - name: raild itself
    interval: 1m
    input_series:
      - {series: 'raild_url_info{job="raild", instance="any", url="http://r"}', values: 1x30}
      - {series: 'up{job="raild", instance="a"}', values: 1 0 1 1 0x10}
      - {series: 'raild_interval_seconds{job="raild", instance="b"}', values: 10x10}
      - {series: 'raild_snapshot_age_seconds{job="raild", instance="b"}', values: 5 12 5 60 120}
      - {series: 'raild_config_last_reload_successful{job="raild", instance="b"}', values: 1 1 0x10}
      - {series: 'raild_inventory_up{job="raild", instance="b", inventory="nodes[0].slurm"}', values: 1 1 0x10}
      - {series: 'raild_state_last_write_successful{job="raild", instance="b"}', values: 1 1 0x10}
    alert_rule_test:
      - {eval_time: 2m, alertname: RaildDown}
      - eval_time: 6m
        alertname: RaildDown
        exp_alerts:
          - exp_labels: {job: raild, instance: a, severity: critical}
            exp_annotations:
              summary: raild cannot be scraped, so nothing watches the fabric.
              runbook: docs/prometheus.md#when-raild-itself-fails
              runbook_url: http://r/docs/prometheus.md#when-raild-itself-fails
              description: Prometheus cannot scrape raild at a. Run `systemctl status raild` on its host, or `kubectl describe` on its pod. Exit status 2 is a wrong configuration, and the log names the line.
      - {eval_time: 2m, alertname: RaildStale}
      - eval_time: 4m
        alertname: RaildStale
        exp_alerts:
          - exp_labels: {job: raild, instance: b, severity: critical}
            exp_annotations:
              summary: raild answers, but has stopped evaluating.
              runbook: docs/prometheus.md#when-raild-itself-fails
              runbook_url: http://r/docs/prometheus.md#when-raild-itself-fails
              description: What raild at b shows is 2m 0s old. Read `journalctl -u raild`, then restart it.
      - {eval_time: 6m, alertname: RaildReloadFailed}
      - eval_time: 7m
        alertname: RaildReloadFailed
        exp_alerts:
          - exp_labels: {job: raild, instance: b, severity: warning}
            exp_annotations:
              summary: raild refused its new configuration.
              runbook: docs/prometheus.md#when-raild-itself-fails
              runbook_url: http://r/docs/prometheus.md#when-raild-itself-fails
              description: raild at b still runs its old configuration, and may not survive a restart. Its log names the line.
      - {eval_time: 6m, alertname: RaildInventoryFailing}
      - eval_time: 7m
        alertname: RaildInventoryFailing
        exp_alerts:
          - exp_labels: {job: raild, instance: b, inventory: "nodes[0].slurm", severity: warning}
            exp_annotations:
              summary: raild gets no good list of devices from an inventory.
              runbook: docs/prometheus.md#when-raild-itself-fails
              runbook_url: http://r/docs/prometheus.md#when-raild-itself-fails
              description: raild at b knows only what nodes[0].slurm listed earlier, if anything. `raild status` says why.
      - {eval_time: 6m, alertname: RaildStateNotSaved}
      - eval_time: 7m
        alertname: RaildStateNotSaved
        exp_alerts:
          - exp_labels: {job: raild, instance: b, severity: warning}
            exp_annotations:
              summary: raild cannot write its state file.
              runbook: docs/prometheus.md#when-raild-itself-fails
              runbook_url: http://r/docs/prometheus.md#when-raild-itself-fails
              description: raild at b would forget recent changes if it restarted. Check the disk that holds its state directory.

  - name: the breaker alerts until it is reset
    interval: 1m
    input_series:
      - {series: 'raild_url_info{job="raild", instance="any", url="http://r"}', values: 1x30}
      - {series: 'raild_drain_breaker_tripped{job="raild", instance="a"}', values: 0 1 1 0}
    alert_rule_test:
      - {eval_time: 3m, alertname: RaildDrainBreakerTripped}
      - eval_time: 2m
        alertname: RaildDrainBreakerTripped
        exp_alerts:
          - exp_labels: {job: raild, instance: a, severity: warning}
            exp_annotations:
              summary: raild has stopped draining and resuming nodes.
              runbook: docs/drain.md#the-breaker
              runbook_url: http://r/docs/drain.md#the-breaker
              description: raild at a would have drained too many nodes, so jobs may land on bad ones. Read `raild drain`, and then run `raild drain --reset`.

  - name: a daemon that cannot judge its cables says so
    interval: 1m
    input_series:
      - {series: 'raild_url_info{job="raild", instance="any", url="http://r"}', values: 1x30}
      - {series: 'raild_cables_last_judgement_successful{job="raild", instance="a"}', values: 1 0x20}
    alert_rule_test:
      - {eval_time: 15m, alertname: RaildCablesNotJudged}
      - eval_time: 16m
        alertname: RaildCablesNotJudged
        exp_alerts:
          - exp_labels: {job: raild, instance: a, severity: warning}
            exp_annotations:
              summary: raild cannot judge its cables.
              runbook: docs/prometheus.md#when-raild-itself-fails
              runbook_url: http://r/docs/prometheus.md#when-raild-itself-fails
              description: raild at a would not name a cable that begins to fail. `raild status` says why.

  - name: a daemon that reads only the scheduler watches nothing
    interval: 1m
    input_series:
      - {series: 'raild_url_info{job="raild", instance="any", url="http://r"}', values: 1x30}
      - {series: 'raild_ready{job="raild", instance="a"}', values: 1x11}
      - {series: 'raild_ready{job="raild", instance="b"}', values: 1x11}
      - {series: 'raild_target_up{job="raild", instance="a", kind="jobs"}', values: 1x11}
      - {series: 'raild_target_up{job="raild", instance="b", source="snmp"}', values: 0x11}
    alert_rule_test:
      - eval_time: 11m
        alertname: RaildNoTargets
        exp_alerts:
          - exp_labels: {job: raild, instance: a, severity: warning}
            exp_annotations:
              summary: raild polls no switch and no node.
              runbook: docs/prometheus.md#when-raild-itself-fails
              runbook_url: http://r/docs/prometheus.md#when-raild-itself-fails
              description: raild at a watches nothing. Name the devices in its configuration.

  - name: with no scrape job at all, raild counts as down and the heartbeat still beats
    interval: 1m
    external_url: http://prometheus
    alert_rule_test:
      - eval_time: 3m
        alertname: RaildDown
        exp_alerts:
          - exp_labels: {job: raild, severity: critical}
            exp_annotations:
              summary: raild cannot be scraped, so nothing watches the fabric.
              runbook: docs/prometheus.md#when-raild-itself-fails
              runbook_url: http://prometheus/alerts
              description: Prometheus cannot scrape raild. Run `systemctl status raild` on its host, or `kubectl describe` on its pod. Exit status 2 is a wrong configuration, and the log names the line.
      - eval_time: 0m
        alertname: RaildHeartbeat
        exp_alerts:
          - exp_labels: {severity: heartbeat}
            exp_annotations:
              summary: Prometheus and Alertmanager are working.
              runbook: docs/prometheus.md#the-heartbeat
              runbook_url: http://prometheus/alerts
              description: This alert always fires. If it stops, raild's pages cannot reach anyone.

  - name: dashboards
    interval: 1m
    input_series:
      - {series: 'raild_ready{job="raild", instance="a"}', values: 1}
      - {series: 'raild_target_up{job="raild", instance="a", source="snmp"}', values: 1}
      - {series: 'up{job="raild", instance="b"}', values: 0}
      - {series: 'raild_ready{job="raild", instance="c"}', values: 1}
      - {series: 'raild_finding{job="raild", instance="a", id="n", kind="nvlink_degraded", severity="warning", unit="u"}', values: 1}
      - {series: 'raild_rail_links_expected{job="raild", instance="a", unit="u", rail="0"}', values: 2}
      - {series: 'raild_rail_links_expected{job="raild", instance="a", unit="u", rail="1"}', values: 2}
      - {series: 'raild_rail_links_expected{job="raild", instance="a", unit="u", rail="2"}', values: 2}
      - {series: 'raild_rail_links_up{job="raild", instance="a", unit="u", rail="0"}', values: 2}
      - {series: 'raild_rail_links_down{job="raild", instance="a", unit="u", rail="0"}', values: 0}
      - {series: 'raild_rail_links_up{job="raild", instance="a", unit="u", rail="1"}', values: 1}
      - {series: 'raild_rail_links_down{job="raild", instance="a", unit="u", rail="1"}', values: 0}
      - {series: 'raild_link_info{job="raild", instance="a", unit="u", rail="2", switch="s"}', values: 1}
      - {series: 'raild_switch_info{job="raild", instance="a", switch="s", tier="leaf"}', values: 1}
      - {series: 'raild_leaf_up{job="raild", instance="a", switch="s"}', values: 0}
      - {series: 'raild_finding{job="raild", instance="a", id="1", severity="critical", switch="s"}', values: 1}
      - {series: 'raild_target_last_success_timestamp_seconds{job="raild", instance="a", source="ssh"}', values: 20 20}
      - {series: 'raild_target_poll_duration_seconds{job="raild", instance="a", source="ssh"}', values: 2}
      - {series: 'raild_target_poll_failures_total{job="raild", instance="a", source="ssh"}', values: 0 6}
      - {series: 'raild_target_part_duration_seconds{job="raild", instance="a", part="qp"}', values: 3}
    promql_expr_test:
      - expr: max by (instance) (instance:raild_status:code)
        exp_samples: [{labels: '{instance="a"}', value: 0}, {labels: '{instance="b"}', value: 4}, {labels: '{instance="c"}', value: 1}]
      - expr: max by (id) (id:raild_health:code)
        exp_samples: [{labels: '{id="1"}', value: 4}, {labels: '{id="n"}', value: 3}]
      - expr: max by (switch) (switch:raild_health:code)
        exp_samples: [{labels: '{switch="s"}', value: 5}]
      - expr: max by (rail) (switch_rail:raild_health:code)
        exp_samples: [{labels: '{rail="2"}', value: 5}]
      - expr: max by (rail) (unit_rail:raild_unseen:bool)
        exp_samples: [{labels: '{rail="0"}', value: 0}, {labels: '{rail="1"}', value: 1}, {labels: '{rail="2"}', value: 1}]
      - expr: max by (rail) (unit_rail:raild_health:code)
        exp_samples: [{labels: '{rail="0"}', value: 0}, {labels: '{rail="1"}', value: 1}, {labels: '{rail="2"}', value: 5}]
      - expr: max by (source) (source:raild_target_age_seconds:max)
        eval_time: 1m
        exp_samples: [{labels: '{source="ssh"}', value: 40}]
      - expr: max by (source) (source:raild_target_poll_duration_seconds:max)
        exp_samples: [{labels: '{source="ssh"}', value: 2}]
      - expr: max by (source) (source:raild_target_poll_failures:rate1m)
        eval_time: 1m
        exp_samples: [{labels: '{source="ssh"}', value: 0.1}]
      - expr: max by (part) (part:raild_target_part_duration_seconds:max)
        exp_samples: [{labels: '{part="qp"}', value: 3}]

  - name: failures, traffic and jobs
    interval: 1m
    input_series:
      - {series: 'raild_url_info{job="raild", instance="any", url="http://r"}', values: 1x30}
      - {series: 'raild_finding{job="raild", instance="a", id="0", kind="leaf_isolated", severity="critical"}', values: 1 1}
      - {series: 'raild_finding_info{job="raild", instance="a", id="0", summary="S0", action="Act.", url="u0"}', values: 1 1}
      - {series: 'raild_finding{job="raild", instance="a", id="1", kind="spine_down", severity="warning"}', values: 1 1}
      - {series: 'raild_finding_info{job="raild", instance="a", id="1", summary="S1", action="Act.", url="u1"}', values: 1 1}
      - {series: 'raild_finding{job="raild", instance="a", id="2", kind="node_down", severity="critical"}', values: 1 1}
      - {series: 'raild_finding_info{job="raild", instance="a", id="2", summary="S2", action="Act.", url="u2"}', values: 1 1}
      - {series: 'raild_finding{job="raild", instance="a", id="3", kind="link_down", severity="critical"}', values: 1 1}
      - {series: 'raild_finding_info{job="raild", instance="a", id="3", summary="S3", action="Act.", url="u3"}', values: 1 1}
      - {series: 'raild_finding{job="raild", instance="a", id="4", kind="link_flapping", severity="warning"}', values: 1 1}
      - {series: 'raild_finding_info{job="raild", instance="a", id="4", summary="S4", action="Act.", url="u4"}', values: 1 1}
      - {series: 'raild_finding{job="raild", instance="a", id="r", kind="link_at_risk", severity="warning"}', values: 1 1}
      - {series: 'raild_finding_info{job="raild", instance="a", id="r", summary="Sr", action="Act.", url="ur"}', values: 1 1}
      - {series: 'raild_finding{job="raild", instance="a", id="5", kind="link_errors", severity="warning"}', values: 1 1}
      - {series: 'raild_finding_info{job="raild", instance="a", id="5", summary="S5", action="Act.", url="u5"}', values: 1 1}
      - {series: 'raild_finding{job="raild", instance="a", id="6", kind="congestion", severity="warning"}', values: 1 1}
      - {series: 'raild_finding_info{job="raild", instance="a", id="6", summary="S6", action="Act.", url="u6"}', values: 1 1}
      - {series: 'raild_finding{job="raild", instance="a", id="7", kind="pause_storm", severity="critical"}', values: 1 1}
      - {series: 'raild_finding_info{job="raild", instance="a", id="7", summary="S7", action="Act.", url="u7"}', values: 1 1}
      - {series: 'raild_finding{job="raild", instance="a", id="8", kind="cross_rail_traffic", severity="warning"}', values: 1 1}
      - {series: 'raild_finding_info{job="raild", instance="a", id="8", summary="S8", action="Act.", url="u8"}', values: 1 1}
      - {series: 'raild_finding{job="raild", instance="a", id="9", kind="job_stalled", severity="warning"}', values: 1 1}
      - {series: 'raild_finding_info{job="raild", instance="a", id="9", summary="S9", action="Act.", url="u9"}', values: 1 1}
      - {series: 'raild_finding{job="raild", instance="a", id="s", kind="job_slowed", severity="warning"}', values: 1 1}
      - {series: 'raild_finding_info{job="raild", instance="a", id="s", summary="Ss", action="Act.", url="us"}', values: 1 1}
      - {series: 'raild_finding{job="raild", instance="a", id="10", kind="virtual_rail_fault", severity="warning"}', values: 1 1}
      - {series: 'raild_finding_info{job="raild", instance="a", id="10", summary="S10", action="Act.", url="u10"}', values: 1 1}
      - {series: 'raild_finding{job="raild", instance="a", id="nv", kind="nvlink_degraded", severity="warning"}', values: 1 1}
      - {series: 'raild_finding_info{job="raild", instance="a", id="nv", summary="S", action="Act.", url="u"}', values: 1 1}
    alert_rule_test:
      - eval_time: 1m
        alertname: RaildNvlinkDegraded
        exp_alerts:
          - exp_labels: {job: raild, id: nv, kind: nvlink_degraded, severity: warning}
            exp_annotations: {summary: "A GPU is short of NVLinks.", runbook: "docs/findings.md#nvlink_degraded", runbook_url: "http://r/docs/findings.md#nvlink_degraded", description: S. Act., link: u}
      - eval_time: 1m
        alertname: RaildLeafIsolated
        exp_alerts:
          - exp_labels: {job: raild, id: 0, kind: leaf_isolated, severity: critical}
            exp_annotations: {summary: "A leaf is cut off from the spines.", runbook: "docs/findings.md#leaf_isolated", runbook_url: "http://r/docs/findings.md#leaf_isolated", description: S0. Act., link: u0}
      - eval_time: 1m
        alertname: RaildSpineDown
        exp_alerts:
          - exp_labels: {job: raild, id: 1, kind: spine_down, severity: warning}
            exp_annotations: {summary: "A spine or core switch is down.", runbook: "docs/findings.md#spine_down", runbook_url: "http://r/docs/findings.md#spine_down", description: S1. Act., link: u1}
      - eval_time: 1m
        alertname: RaildNodeDown
        exp_alerts:
          - exp_labels: {job: raild, id: 2, kind: node_down, severity: critical}
            exp_annotations: {summary: "A node has lost every link to the fabric.", runbook: "docs/findings.md#node_down", runbook_url: "http://r/docs/findings.md#node_down", description: S2. Act., link: u2}
      - eval_time: 1m
        alertname: RaildLinkDown
        exp_alerts:
          - exp_labels: {job: raild, id: 3, kind: link_down, severity: critical}
            exp_annotations: {summary: "A link that was up is down.", runbook: "docs/findings.md#link_down", runbook_url: "http://r/docs/findings.md#link_down", description: S3. Act., link: u3}
      - eval_time: 1m
        alertname: RaildLinkFlapping
        exp_alerts:
          - exp_labels: {job: raild, id: 4, kind: link_flapping, severity: warning}
            exp_annotations: {summary: "A link keeps going down and coming back.", runbook: "docs/findings.md#link_flapping", runbook_url: "http://r/docs/findings.md#link_flapping", description: S4. Act., link: u4}
      - eval_time: 1m
        alertname: RaildLinkAtRisk
        exp_alerts:
          - exp_labels: {job: raild, id: r, kind: link_at_risk, severity: warning}
            exp_annotations: {summary: "A cable works, but is likely to fail.", runbook: "docs/findings.md#link_at_risk", runbook_url: "http://r/docs/findings.md#link_at_risk", description: Sr. Act., link: ur}
      - eval_time: 1m
        alertname: RaildLinkErrors
        exp_alerts:
          - exp_labels: {job: raild, id: 5, kind: link_errors, severity: warning}
            exp_annotations: {summary: "A link is corrupting data.", runbook: "docs/findings.md#link_errors", runbook_url: "http://r/docs/findings.md#link_errors", description: S5. Act., link: u5}
      - eval_time: 1m
        alertname: RaildCongestion
        exp_alerts:
          - exp_labels: {job: raild, id: 6, kind: congestion, severity: warning}
            exp_annotations: {summary: "A link is offered more than it can carry.", runbook: "docs/findings.md#congestion", runbook_url: "http://r/docs/findings.md#congestion", description: S6. Act., link: u6}
      - eval_time: 1m
        alertname: RaildPauseStorm
        exp_alerts:
          - exp_labels: {job: raild, id: 7, kind: pause_storm, severity: critical}
            exp_annotations: {summary: "A device is stopping its senders.", runbook: "docs/findings.md#pause_storm", runbook_url: "http://r/docs/findings.md#pause_storm", description: S7. Act., link: u7}
      - eval_time: 1m
        alertname: RaildVirtualRailFault
        exp_alerts:
          - exp_labels: {job: raild, id: 10, kind: virtual_rail_fault, severity: warning}
            exp_annotations: {summary: "A spine's virtual rails are broken or have no backup.", runbook: "docs/findings.md#virtual_rail_fault", runbook_url: "http://r/docs/findings.md#virtual_rail_fault", description: S10. Act., link: u10}
      - eval_time: 1m
        alertname: RaildCrossRailTraffic
        exp_alerts:
          - exp_labels: {job: raild, id: 8, kind: cross_rail_traffic, severity: warning}
            exp_annotations: {summary: "A job inside one unit loads the spines.", runbook: "docs/findings.md#cross_rail_traffic", runbook_url: "http://r/docs/findings.md#cross_rail_traffic", description: S8. Act., link: u8}
      - eval_time: 1m
        alertname: RaildJobStalled
        exp_alerts:
          - exp_labels: {job: raild, id: 9, kind: job_stalled, severity: warning}
            exp_annotations: {summary: "A job has stopped communicating.", runbook: "docs/findings.md#job_stalled", runbook_url: "http://r/docs/findings.md#job_stalled", description: S9. Act., link: u9}
      - eval_time: 1m
        alertname: RaildJobSlowed
        exp_alerts:
          - exp_labels: {job: raild, id: s, kind: job_slowed, severity: warning}
            exp_annotations: {summary: "A job is losing time to the network.", runbook: "docs/findings.md#job_slowed", runbook_url: "http://r/docs/findings.md#job_slowed", description: Ss. Act., link: us}
