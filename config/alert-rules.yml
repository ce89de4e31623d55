# Needs recording-rules.yml.
groups:
  # raild has already applied its holds, so these have no `for`. The severity is the finding's own. What can
  # change while a fault lasts, such as the jobs, is in annotations: as a label it would page again.
  - name: raild-fabric
    rules:
      - alert: RaildLeafDown
        expr: max without (instance) (instance:raild_finding:held{kind="leaf_down"})
        labels: &severity
          severity: "{{ $labels.severity }}"
        annotations:
          summary: A leaf switch is down.
          runbook: docs/findings.md#leaf_down
          # A raild of this cluster serves the runbook, or else any other. If none answers, Prometheus shows the alert.
          runbook_url: &runbook_url >-
            {{ with printf "raild_url_info{cluster=%q} or on () raild_url_info{job='raild'}" $labels.cluster | query -}}
            {{ first . | label "url" }}/docs/findings.md#{{ $labels.kind }}{{ else }}{{ $externalURL }}/alerts{{ end }}
          description: &description >-
            {{ with printf "instance:raild_finding_info:held{job=%q,cluster=%q,id=%q}" $labels.job $labels.cluster $labels.id | query }}{{ with first . -}}
            {{ with .Labels.cluster }}{{ . }}: {{ end }}{{ .Labels.summary }}.{{ with .Labels.mounts }} Where: {{ . }}.{{ end }}{{ with .Labels.jobs }} Affected jobs: {{ . }}.{{ end }}
            {{ .Labels.action }}{{ end }}{{ end }}
          link: &link >-
            {{ with printf "instance:raild_finding_info:held{job=%q,cluster=%q,id=%q}" $labels.job $labels.cluster $labels.id | query }}{{ first . | label "url" }}{{ end }}

      - alert: RaildLeafIsolated
        expr: max without (instance) (instance:raild_finding:held{kind="leaf_isolated"})
        labels: *severity
        annotations:
          summary: A leaf is cut off from the spines.
          runbook: docs/findings.md#leaf_isolated
          runbook_url: *runbook_url
          description: *description
          link: *link

      - alert: RaildSpineDown
        expr: max without (instance) (instance:raild_finding:held{kind="spine_down"})
        labels: *severity
        annotations:
          summary: A spine or core switch is down.
          runbook: docs/findings.md#spine_down
          runbook_url: *runbook_url
          description: *description
          link: *link

      - alert: RaildNodeDown
        expr: max without (instance) (instance:raild_finding:held{kind="node_down"})
        labels: *severity
        annotations:
          summary: A node has lost every link to the fabric.
          runbook: docs/findings.md#node_down
          runbook_url: *runbook_url
          description: *description
          link: *link

      - alert: RaildLinkDown
        expr: max without (instance) (instance:raild_finding:held{kind="link_down"})
        labels: *severity
        annotations:
          summary: A link that was up is down.
          runbook: docs/findings.md#link_down
          runbook_url: *runbook_url
          description: *description
          link: *link

      - alert: RaildBgpDown
        expr: max without (instance) (instance:raild_finding:held{kind="bgp_down"})
        labels: *severity
        annotations:
          summary: A BGP session is down on a link that is up.
          runbook: docs/findings.md#bgp_down
          runbook_url: *runbook_url
          description: *description
          link: *link

      - alert: RaildLinkFlapping
        expr: max without (instance) (instance:raild_finding:held{kind="link_flapping"})
        labels: *severity
        annotations:
          summary: A link keeps going down and coming back.
          runbook: docs/findings.md#link_flapping
          runbook_url: *runbook_url
          description: *description
          link: *link

      - alert: RaildLinkErrors
        expr: max without (instance) (instance:raild_finding:held{kind="link_errors"})
        labels: *severity
        annotations:
          summary: A link is corrupting data.
          runbook: docs/findings.md#link_errors
          runbook_url: *runbook_url
          description: *description
          link: *link

      - alert: RaildLinkAtRisk
        expr: max without (instance) (instance:raild_finding:held{kind="link_at_risk"})
        labels: *severity
        annotations:
          summary: A cable works, but is likely to fail.
          runbook: docs/findings.md#link_at_risk
          runbook_url: *runbook_url
          description: *description
          link: *link

      - alert: RaildPacketDrops
        expr: max without (instance) (instance:raild_finding:held{kind="packet_drops"})
        labels: *severity
        annotations:
          summary: A port is dropping packets.
          runbook: docs/findings.md#packet_drops
          runbook_url: *runbook_url
          description: *description
          link: *link

      - alert: RaildNvlinkDegraded
        expr: max without (instance) (instance:raild_finding:held{kind="nvlink_degraded"})
        labels: *severity
        annotations:
          summary: A GPU is short of NVLinks.
          runbook: docs/findings.md#nvlink_degraded
          runbook_url: *runbook_url
          description: *description
          link: *link

      - alert: RaildEcmpImbalance
        expr: max without (instance) (instance:raild_finding:held{kind="ecmp_imbalance"})
        labels: *severity
        annotations:
          summary: One link of an equal-cost group is congested while others have room.
          runbook: docs/findings.md#ecmp_imbalance
          runbook_url: *runbook_url
          description: *description
          link: *link

      - alert: RaildQpSkew
        expr: max without (instance) (instance:raild_finding:held{kind="qp_skew"})
        labels: *severity
        annotations:
          summary: One port of a dual-port NIC is congested while the other has room.
          runbook: docs/findings.md#qp_skew
          runbook_url: *runbook_url
          description: *description
          link: *link

      - alert: RaildCongestion
        expr: max without (instance) (instance:raild_finding:held{kind="congestion"})
        labels: *severity
        annotations:
          summary: A link is offered more than it can carry.
          runbook: docs/findings.md#congestion
          runbook_url: *runbook_url
          description: *description
          link: *link

      - alert: RaildPauseStorm
        expr: max without (instance) (instance:raild_finding:held{kind="pause_storm"})
        labels: *severity
        annotations:
          summary: A device is stopping its senders.
          runbook: docs/findings.md#pause_storm
          runbook_url: *runbook_url
          description: *description
          link: *link

      - alert: RaildCrossRailTraffic
        expr: max without (instance) (instance:raild_finding:held{kind="cross_rail_traffic"})
        labels: *severity
        annotations:
          summary: A job inside one unit loads the spines.
          runbook: docs/findings.md#cross_rail_traffic
          runbook_url: *runbook_url
          description: *description
          link: *link

      - alert: RaildVirtualRailFault
        expr: max without (instance) (instance:raild_finding:held{kind="virtual_rail_fault"})
        labels: *severity
        annotations:
          summary: A spine's virtual rails are broken or have no backup.
          runbook: docs/findings.md#virtual_rail_fault
          runbook_url: *runbook_url
          description: *description
          link: *link

      - alert: RaildJobStalled
        expr: >-
          max without (instance) (instance:raild_finding:held{kind="job_stalled"})
          unless on (job, cluster, job_id) (
            (raild_finding_rank_info{severity="critical"} or raild_job_transmit_bytes_per_second > 1e9)
            * on (job, instance) group_left (cluster) (raild_shards > 1)
          )
        labels: *severity
        annotations:
          summary: A job has stopped communicating.
          runbook: docs/findings.md#job_stalled
          runbook_url: *runbook_url
          description: *description
          link: *link

      - alert: RaildJobSlowed
        expr: max without (instance) (instance:raild_finding:held{kind="job_slowed"})
        labels: *severity
        annotations:
          summary: A job is losing time to the network.
          runbook: docs/findings.md#job_slowed
          runbook_url: *runbook_url
          description: *description
          link: *link

      - alert: RaildTargetUnreachable
        expr: max without (instance) (instance:raild_finding:held{kind="target_unreachable"})
        labels: *severity
        annotations:
          summary: A switch, a node or the scheduler does not answer raild.
          runbook: docs/findings.md#target_unreachable
          runbook_url: *runbook_url
          description: *description
          link: *link

      - alert: RaildMonitorBlind
        expr: max without (instance) (instance:raild_finding:held{kind="monitor_blind"})
        labels: *severity
        annotations:
          summary: raild cannot see the fabric.
          runbook: docs/findings.md#monitor_blind
          runbook_url: *runbook_url
          description: *description
          link: *link

  - name: raild-cabling
    rules:
      - alert: RaildCableSwap
        expr: max without (instance) (instance:raild_finding:held{kind="cable_swap"})
        labels: *severity
        annotations:
          summary: Two cables are swapped.
          runbook: docs/findings.md#cable_swap
          runbook_url: *runbook_url
          description: *description
          link: *link

      - alert: RaildWrongRail
        expr: max without (instance) (instance:raild_finding:held{kind="wrong_rail"})
        labels: *severity
        annotations:
          summary: A NIC is cabled to a leaf of another rail.
          runbook: docs/findings.md#wrong_rail
          runbook_url: *runbook_url
          description: *description
          link: *link

      - alert: RaildWrongUnit
        expr: max without (instance) (instance:raild_finding:held{kind="wrong_unit"})
        labels: *severity
        annotations:
          summary: A NIC is cabled to a leaf of another unit.
          runbook: docs/findings.md#wrong_unit
          runbook_url: *runbook_url
          description: *description
          link: *link

      - alert: RaildNicMissing
        expr: max without (instance) (instance:raild_finding:held{kind="nic_missing"})
        labels: *severity
        annotations:
          summary: A node lacks a link that its peers have.
          runbook: docs/findings.md#nic_missing
          runbook_url: *runbook_url
          description: *description
          link: *link

      - alert: RaildLeafMissing
        expr: max without (instance) (instance:raild_finding:held{kind="leaf_missing"})
        labels: *severity
        annotations:
          summary: A unit lacks the leaf of one rail.
          runbook: docs/findings.md#leaf_missing
          runbook_url: *runbook_url
          description: *description
          link: *link

      - alert: RaildUplinkMissing
        expr: max without (instance) (instance:raild_finding:held{kind="uplink_missing"})
        labels: *severity
        annotations:
          summary: A switch has fewer uplinks than its peers.
          runbook: docs/findings.md#uplink_missing
          runbook_url: *runbook_url
          description: *description
          link: *link

      - alert: RaildLinkDegraded
        expr: max without (instance) (instance:raild_finding:held{kind="link_degraded"})
        labels: *severity
        annotations:
          summary: A link is slower than its peers.
          runbook: docs/findings.md#link_degraded
          runbook_url: *runbook_url
          description: *description
          link: *link

      - alert: RaildOversubscribed
        expr: max without (instance) (instance:raild_finding:held{kind="oversubscribed"})
        labels: *severity
        annotations:
          summary: A leaf has more NICs than its uplinks can carry.
          runbook: docs/findings.md#oversubscribed
          runbook_url: *runbook_url
          description: *description
          link: *link

      - alert: RaildPlanMismatch
        expr: max without (instance) (instance:raild_finding:held{kind="plan_mismatch"})
        labels: *severity
        annotations:
          summary: A cable is not where the plan has it.
          runbook: docs/findings.md#plan_mismatch
          runbook_url: *runbook_url
          description: *description
          link: *link

      - alert: RaildPortOrder
        expr: max without (instance) (instance:raild_finding:held{kind="port_order"})
        labels: *severity
        annotations:
          summary: A cable is on an unusual port of the right leaf.
          runbook: docs/findings.md#port_order
          runbook_url: *runbook_url
          description: *description
          link: *link

      - alert: RaildGpuAffinity
        expr: max without (instance) (instance:raild_finding:held{kind="gpu_affinity"})
        labels: *severity
        annotations:
          summary: A GPU lacks the nearby NIC that it has on other nodes.
          runbook: docs/findings.md#gpu_affinity
          runbook_url: *runbook_url
          description: *description
          link: *link

      - alert: RaildUnidentified
        expr: max without (instance) (instance:raild_finding:held{kind="unidentified"})
        labels: *severity
        annotations:
          summary: Some InfiniBand adapters have no known host.
          runbook: docs/findings.md#unidentified
          runbook_url: *runbook_url
          description: *description
          link: *link

  - name: raild-itself
    # Most of these take `cluster` from raild_shard_info. After the `or`, they fire even if that is missing.
    rules:
      - alert: RaildDown
        expr: >-
          (
            (up{job="raild"} == 0) * on (job, instance) group_left (cluster) instance:raild_shard_info:held
            or on (job, instance) up{job="raild"} == 0
            or instance:raild_vanished:group
          ) unless on (job, instance) instance:raild_shard_info:covered
          or (absent(up{job="raild"}) unless on () instance:raild_vanished:group)
        for: 2m
        labels:
          severity: critical
        annotations:
          summary: raild cannot be scraped, so nothing watches the fabric.
          runbook: docs/prometheus.md#when-raild-itself-fails
          runbook_url: &own_runbook_url >-
            {{ with printf "raild_url_info{cluster=%q} or on () raild_url_info{job='raild'}" $labels.cluster | query -}}
            {{ first . | label "url" }}/docs/prometheus.md#when-raild-itself-fails{{ else }}{{ $externalURL }}/alerts{{ end }}
          description: >-
            {{ with $labels.cluster }}{{ . }}: {{ end -}}
            Prometheus cannot scrape raild{{ with $labels.instance }} at {{ . }}{{ end }}.
            Run `systemctl status raild` on its host, or `kubectl describe` on its pod.
            Exit status 2 is a wrong configuration, and the log names the line.

      - alert: RaildTwinDown
        expr: >-
          (up{job="raild"} == 0 and on (job, instance) instance:raild_shard_info:covered)
            * on (job, instance) group_left (cluster) instance:raild_shard_info:held
          or on (job, instance) (up{job="raild"} == 0 and on (job, instance) instance:raild_shard_info:covered)
        for: 2m
        labels:
          severity: warning
        annotations:
          summary: One raild of a pair cannot be scraped.
          runbook: docs/prometheus.md#when-raild-itself-fails
          runbook_url: *own_runbook_url
          description: >-
            {{ with $labels.cluster }}{{ . }}: {{ end -}}
            Prometheus cannot scrape raild at {{ $labels.instance }}. Its twin is watching, with no backup.
            Run `systemctl status raild` on its host.

      - alert: RaildShardMissing
        expr: cluster:raild_shards:missing > 0
        for: 2m
        labels:
          severity: critical
        annotations:
          summary: A shard is not heard from, so nothing watches its units.
          runbook: docs/prometheus.md#when-raild-itself-fails
          runbook_url: *own_runbook_url
          description: >-
            {{ with $labels.cluster }}{{ . }}: {{ end -}}
            Shards that send nothing: {{ $value }}. See which are left in raild_shard_info,
            and check the hosts of the others and their remote write.

      # Longer than it takes every shard to rediscover the fabric. A shard leaves a silent spine to those with leaves
      # under it, so the second half catches a spine that only this shard cannot reach.
      - alert: RaildShardsDisagree
        expr: >-
          sum by (job, cluster) (max without (instance) (raild_shard_devices and on (job, instance) instance:raild_shard_info:complete))
          != max by (job, cluster) (raild_fabric_devices and on (job, instance) raild_shards > 1)
          or count by (job, cluster) (
            (raild_target_up{kind="switch"} == 0) * on (job, instance) group_left (cluster) (raild_shards > 1)
            and on (job, cluster, target, source)
            (raild_target_up{kind="switch"} == 1) * on (job, instance) group_left (cluster) raild_shards
            unless on (job, instance) raild_finding{kind="monitor_blind"}
            unless on (job, instance, target) label_replace(raild_finding, "target", "$1", "switch", "(.+)")
          )
        for: 15m
        labels:
          severity: warning
        annotations:
          summary: The shards have different maps, so a device may be watched twice or not at all.
          runbook: docs/shards.md#when-shards-disagree
          runbook_url: >-
            {{ with printf "raild_url_info{cluster=%q} or on () raild_url_info{job='raild'}" $labels.cluster | query -}}
            {{ first . | label "url" }}/docs/shards.md#when-shards-disagree{{ else }}{{ $externalURL }}/alerts{{ end }}
          description: >-
            {{ with $labels.cluster }}{{ . }}: {{ end -}}
            Compare `raild status` on each shard.

      - alert: RaildStale
        expr: >-
          (raild_snapshot_age_seconds > 3 * raild_interval_seconds)
            * on (job, instance) group_left (cluster) raild_shard_info
          or on (job, instance) (raild_snapshot_age_seconds > 3 * raild_interval_seconds)
        for: 1m
        labels:
          severity: critical
        annotations:
          summary: raild answers, but has stopped evaluating.
          runbook: docs/prometheus.md#when-raild-itself-fails
          runbook_url: *own_runbook_url
          description: >-
            {{ with $labels.cluster }}{{ . }}: {{ end -}}
            What raild at {{ $labels.instance }} shows is {{ $value | humanizeDuration }} old.
            Read `journalctl -u raild`, then restart it.

      - alert: RaildNoTargets
        expr: >-
          (raild_ready == 1 unless on (job, instance) raild_target_up{kind!="jobs"})
            * on (job, instance) group_left (cluster) raild_shard_info
          or on (job, instance) (raild_ready == 1 unless on (job, instance) raild_target_up{kind!="jobs"})
        for: 10m
        labels:
          severity: warning
        annotations:
          summary: raild polls no switch and no node.
          runbook: docs/prometheus.md#when-raild-itself-fails
          runbook_url: *own_runbook_url
          description: >-
            {{ with $labels.cluster }}{{ . }}: {{ end -}}
            raild at {{ $labels.instance }} watches nothing. Name the devices in its configuration.

      - alert: RaildReloadFailed
        expr: >-
          (raild_config_last_reload_successful == 0)
            * on (job, instance) group_left (cluster) raild_shard_info
          or on (job, instance) (raild_config_last_reload_successful == 0)
        for: 5m
        labels:
          severity: warning
        annotations:
          summary: raild refused its new configuration.
          runbook: docs/prometheus.md#when-raild-itself-fails
          runbook_url: *own_runbook_url
          description: >-
            {{ with $labels.cluster }}{{ . }}: {{ end -}}
            raild at {{ $labels.instance }} still runs its old configuration, and may not survive a restart.
            Its log names the line.

      - alert: RaildInventoryFailing
        expr: >-
          (raild_inventory_up == 0)
            * on (job, instance) group_left (cluster) raild_shard_info
          or on (job, instance) (raild_inventory_up == 0)
        for: 5m
        labels:
          severity: warning
        annotations:
          summary: raild gets no good list of devices from an inventory.
          runbook: docs/prometheus.md#when-raild-itself-fails
          runbook_url: *own_runbook_url
          description: >-
            {{ with $labels.cluster }}{{ . }}: {{ end -}}
            raild at {{ $labels.instance }} knows only what {{ $labels.inventory }} listed earlier, if anything.
            `raild status` says why.

      - alert: RaildStateNotSaved
        expr: >-
          (raild_state_last_write_successful == 0)
            * on (job, instance) group_left (cluster) raild_shard_info
          or on (job, instance) (raild_state_last_write_successful == 0)
        for: 5m
        labels:
          severity: warning
        annotations:
          summary: raild cannot write its state file.
          runbook: docs/prometheus.md#when-raild-itself-fails
          runbook_url: *own_runbook_url
          description: >-
            {{ with $labels.cluster }}{{ . }}: {{ end -}}
            raild at {{ $labels.instance }} would forget recent changes if it restarted.
            Check the disk that holds its state directory.

      - alert: RaildCablesNotJudged
        expr: >-
          (raild_cables_last_judgement_successful == 0)
            * on (job, instance) group_left (cluster) raild_shard_info
          or on (job, instance) (raild_cables_last_judgement_successful == 0)
        for: 15m
        labels:
          severity: warning
        annotations:
          summary: raild cannot judge its cables.
          runbook: docs/prometheus.md#when-raild-itself-fails
          runbook_url: *own_runbook_url
          description: >-
            {{ with $labels.cluster }}{{ . }}: {{ end -}}
            raild at {{ $labels.instance }} would not name a cable that begins to fail.
            `raild status` says why.

      - alert: RaildDrainBreakerTripped
        expr: >-
          (raild_drain_breaker_tripped == 1)
            * on (job, instance) group_left (cluster) raild_shard_info
          or on (job, instance) (raild_drain_breaker_tripped == 1)
        labels:
          severity: warning
        annotations:
          summary: raild has stopped draining and resuming nodes.
          runbook: docs/drain.md#the-breaker
          runbook_url: >-
            {{ with printf "raild_url_info{cluster=%q} or on () raild_url_info{job='raild'}" $labels.cluster | query -}}
            {{ first . | label "url" }}/docs/drain.md#the-breaker{{ else }}{{ $externalURL }}/alerts{{ end }}
          description: >-
            {{ with $labels.cluster }}{{ . }}: {{ end -}}
            raild at {{ $labels.instance }} would have drained too many nodes, so jobs may land on bad ones.
            Read `raild drain`, and then run `raild drain --reset`.

      # Route this to a dead man's switch: a service that pages when it stops arriving.
      - alert: RaildHeartbeat
        expr: vector(1)
        labels:
          severity: heartbeat
        annotations:
          summary: Prometheus and Alertmanager are working.
          runbook: docs/prometheus.md#the-heartbeat
          runbook_url: >-
            {{ with printf "raild_url_info{cluster=%q} or on () raild_url_info{job='raild'}" $labels.cluster | query -}}
            {{ first . | label "url" }}/docs/prometheus.md#the-heartbeat{{ else }}{{ $externalURL }}/alerts{{ end }}
          description: This alert always fires. If it stops, raild's pages cannot reach anyone.
