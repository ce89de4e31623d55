groups:
  # The alerts read these. Each may use those above it. Without shards there is one, and a pair has it twice.
  - name: raild-findings
    rules:
      - record: instance:raild_shard_info:watching
        expr: >-
          raild_shard_info
          and on (job, instance) raild_ready == 1
          and on (job, instance) raild_snapshot_age_seconds <= 3 * raild_interval_seconds
      # It can stand in for a twin: it has a result for every target, hears some device, and knows of all devices.
      # A target that is not polled, or is still being discovered, has no raild_target_up.
      - record: instance:raild_shard_info:able
        expr: >-
          instance:raild_shard_info:watching unless on (job, instance) (
            raild_finding{kind="monitor_blind"}
            or (raild_target_poll_failures_total unless raild_target_up)
            or max by (job, instance) (raild_target_up{kind!="jobs"}) == 0
            or raild_inventory_up == 0
          )
      # Shards with no instance that Prometheus even tries to scrape, as when a host that writes remotely dies.
      - record: cluster:raild_shards:missing
        expr: >-
          max by (job, cluster) (raild_shards) - count by (job, cluster) (
            group by (job, cluster, shard) ((raild_shard_info or instance:raild_shard_info:held) and on (job, instance) up)
          )
      # The instances of a cluster that has left Prometheus's targets altogether, as when its pod or its remote write is
      # gone. Another cluster's series would hide that from absent(). After a day it is taken to be retired.
      - record: instance:raild_vanished:group
        expr: >-
          group by (job, instance, cluster) (last_over_time(raild_shard_info{job="raild"}[1d]))
          unless on (job, instance) up
          unless on (job, cluster) ((raild_shard_info or instance:raild_shard_info:held) and on (job, instance) up)
      # An instance that is no longer scraped is remembered until another can stand in for it, or for a day. But nothing
      # will stand in for a shard that was retired.
      - record: instance:raild_shard_info:held
        expr: >-
          raild_shard_info
          or (instance:raild_shard_info:held and on (job, instance) up == 0)
          or (instance:raild_shard_info:held and on (job, cluster) cluster:raild_shards:missing > 0 unless on (job, instance) up)
          or (instance:raild_shard_info:held and on (job, instance) instance:raild_vanished:group)
          or (
            instance:raild_shard_info:held{cluster!=""}
            and on (job, instance) last_over_time(raild_shard_info{job="raild"}[1d])
            and on (job, cluster, shard) ((raild_shard_info or instance:raild_shard_info:held) and on (job, instance) up)
            unless on (job, instance) up
            unless on (job, cluster, shard) instance:raild_shard_info:able
          )
      # Some instance of its shard can stand in. Without a cluster's name, two instances may be on different fabrics.
      - record: instance:raild_shard_info:covered
        expr: instance:raild_shard_info:held{cluster!=""} and on (job, cluster, shard) instance:raild_shard_info:able
      # It cannot be heard or is still starting, and no twin speaks for it.
      - record: instance:raild_unheard:group
        expr: >-
          group by (job, instance) (
            up{job="raild"} == 0 or raild_ready == 0 or (instance:raild_shard_info:held unless on (job, instance) up)
          ) unless on (job, instance) instance:raild_shard_info:covered
      # When a window last muted each finding. That counts for five minutes more, since a twin may be later to see the
      # repair and the instance may be restarting; but not once the instance itself reports the fault.
      - record: instance:raild_finding_in_maintenance:timestamp
        expr: >-
          (raild_finding_in_maintenance{cluster!=""} * time() and on (job, instance) instance:raild_shard_info:watching)
          or (
            instance:raild_finding_in_maintenance:timestamp > time() - 300
            unless on (job, instance, id) raild_finding{severity!="info"}
          )
      - record: instance:raild_shard_info:in_maintenance
        expr: instance:raild_shard_info:watching{cluster!=""} and on (job, instance) raild_maintenance_windows > 0
      - record: instance:raild_finding:unmuted
        expr: raild_finding{cluster!="", severity!="info"} * on (job, instance) group_left (shard) raild_shard_info
      # Another instance has it in maintenance. Between shards, an id means the same only if it is about a switch.
      # A twin may also be first to see the work, so a new finding waits for those that have a window, up to a minute.
      - record: instance:raild_finding:excused
        expr: >-
          (instance:raild_finding:unmuted and on (job, cluster, shard, id) instance:raild_finding_in_maintenance:timestamp)
          or (instance:raild_finding:unmuted{switch!=""} and on (job, cluster, id) instance:raild_finding_in_maintenance:timestamp)
          or (
            instance:raild_finding:unmuted and on (job, cluster, shard, id) (
              sum by (job, cluster, shard, id) (
                (instance:raild_finding:unmuted and on (job, instance) instance:raild_shard_info:in_maintenance)
                or 0 * instance:raild_finding:unmuted
              )
              < on (job, cluster, shard) group_left () count by (job, cluster, shard) (instance:raild_shard_info:in_maintenance)
            )
            unless on (job, cluster, id) raild_finding{severity!="info"} offset 1m
            unless on (job, cluster, id) instance:raild_finding:held{severity!="info"}
          )
      # These two keep their last values meanwhile, so that a restart of raild does not resolve a page. The text comes
      # first, so that it is there when the alert fires.
      - record: instance:raild_finding_info:held
        expr: raild_finding_info or (instance:raild_finding_info:held and on (job, instance) instance:raild_unheard:group)
      - record: instance:raild_finding:held
        expr: >-
          (raild_finding unless on (job, instance, id) instance:raild_finding:excused)
          or (instance:raild_finding:held and on (job, instance) instance:raild_unheard:group)

  # Of the whole fabric: summed over shards, with a pair counted once. Absent unless every shard is watching.
  - name: raild-totals
    rules:
      - record: instance:raild_shard_info:complete
        expr: >-
          instance:raild_shard_info:watching and on (job, cluster) (
            count by (job, cluster) (group by (job, cluster, shard) (instance:raild_shard_info:watching))
            == max by (job, cluster) (raild_shards)
          )
      - record: rail:raild_rail_transmit_bytes_per_second:sum
        expr: >-
          sum without (shard, unit) (max without (instance) (
            raild_rail_transmit_bytes_per_second * on (job, instance) group_left (cluster, shard) instance:raild_shard_info:complete
          ))
      - record: rail:raild_rail_receive_bytes_per_second:sum
        expr: >-
          sum without (shard, unit) (max without (instance) (
            raild_rail_receive_bytes_per_second * on (job, instance) group_left (cluster, shard) instance:raild_shard_info:complete
          ))
      - record: rail:raild_rail_links_down:sum
        expr: >-
          sum without (shard, unit) (max without (instance) (
            raild_rail_links_down * on (job, instance) group_left (cluster, shard) instance:raild_shard_info:complete
          ))
      - record: job_id_rail:raild_job_transmit_bytes_per_second:sum
        expr: >-
          sum without (shard) (max without (instance) (
            raild_job_transmit_bytes_per_second * on (job, instance) group_left (cluster, shard) instance:raild_shard_info:complete
          ))
      - record: job_id_rail:raild_job_receive_bytes_per_second:sum
        expr: >-
          sum without (shard) (max without (instance) (
            raild_job_receive_bytes_per_second * on (job, instance) group_left (cluster, shard) instance:raild_shard_info:complete
          ))
      - record: job_id:raild_job_ranks_affected:sum
        expr: >-
          sum without (shard, rail) (max without (instance) (
            raild_job_ranks_affected * on (job, instance) group_left (cluster, shard) instance:raild_shard_info:complete
          ))
      - record: job_id:raild_job_transmit_bytes_per_second:sum
        expr: sum without (rail) (job_id_rail:raild_job_transmit_bytes_per_second:sum)

  # The dashboards read these. Each may use those above it, and in a chain of `or` the first that applies wins.
  # Health is 0 ok, 1 unknown, 2 link down, 3 warning, 4 critical, 5 leaf down: the maximum is the worst.
  - name: raild-dashboards
    rules:
      # The dashboards' list of clusters, which needs a name for each. A drill is not among them.
      - record: instance:raild_cluster:group
        expr: >-
          label_replace(
            group by (job, instance, cluster) (instance:raild_shard_info:held{job!="raild-drill"})
            or on (job, instance) group by (job, instance, cluster) (up{job="raild"}),
            "cluster", "unnamed", "cluster", ""
          )
      # 0 watching, 1 blind, 2 starting, 3 stale, 4 not scraped.
      - record: instance:raild_status:code
        expr: >-
          4 * group by (job, instance) (up{job="raild"} == 0 or (instance:raild_shard_info:held unless on (job, instance) up))
          or 3 * group by (job, instance) (raild_snapshot_age_seconds > 3 * raild_interval_seconds)
          or 2 * group by (job, instance) (raild_ready == 0)
          or group by (job, instance) (raild_finding{kind="monitor_blind"})
          or 0 * group by (job, instance) (raild_target_up{kind!="jobs"} == 1)
          or group by (job, instance) (raild_ready)
      - record: id:raild_health:code
        expr: 4 * instance:raild_finding:held{severity="critical"} or 3 * instance:raild_finding:held{severity="warning"}
      - record: switch:raild_health:code
        expr: >-
          5 * group by (job, instance, switch) (raild_leaf_up == 0)
          or max by (job, instance, switch) (id:raild_health:code{switch!="", node=""})
          or 0 * group by (job, instance, switch) (raild_leaf_up and on (job, instance) instance:raild_status:code == 0)
          or group by (job, instance, switch) (raild_switch_info)
      # By the rails of its wires: a top-of-rack leaf has no rail of its own, and serves them all.
      - record: switch_rail:raild_health:code
        expr: >-
          group by (job, instance, unit, rail, switch) (raild_link_info)
          * on (job, instance, switch) group_left ()
          (switch:raild_health:code and on (job, instance, switch) raild_switch_info{tier="leaf"})
      # 1 unless raild is watching, and knows the state of every wire and leaf.
      - record: unit_rail:raild_unseen:bool
        expr: >-
          group by (job, instance, unit, rail) (
            (raild_rail_links_expected unless raild_rail_links_up + raild_rail_links_down == raild_rail_links_expected)
            or (raild_rail_links_expected unless on (job, instance) instance:raild_status:code == 0)
            or (switch_rail:raild_health:code{rail!=""} unless on (job, instance, switch) raild_leaf_up)
          )
          or 0 * group by (job, instance, unit, rail) (raild_rail_links_expected)
      # A finding that names a unit and no rail counts for every rail of the unit, unless it is about NVLink.
      - record: unit_rail:raild_health:code
        expr: >-
          max by (job, instance, unit, rail) (
            id:raild_health:code{rail!=""}
            or switch_rail:raild_health:code{rail!=""}
            or group by (job, instance, unit, rail) (raild_rail_links_expected) * on (job, instance, unit) group_left ()
              max by (job, instance, unit) (id:raild_health:code{unit!="", rail="", kind!="nvlink_degraded"})
            or 2 * group by (job, instance, unit, rail) (raild_rail_links_down > 0)
            or unit_rail:raild_unseen:bool
          )
      - record: source:raild_target_age_seconds:max
        expr: time() - min by (job, instance, source) (raild_target_last_success_timestamp_seconds)
      - record: source:raild_target_poll_duration_seconds:max
        expr: max by (job, instance, source) (raild_target_poll_duration_seconds)
      - record: source:raild_target_poll_failures:rate1m
        expr: sum by (job, instance, source) (rate(raild_target_poll_failures_total[1m]))
      - record: part:raild_target_part_duration_seconds:max
        expr: max by (job, instance, part) (raild_target_part_duration_seconds)
