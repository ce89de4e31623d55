groups:
  # The alerts read these two. Each keeps its own last value for as long as raild cannot be scraped or is
  # still starting, so that a restart of raild does not resolve a page. The text comes first, so that it is
  # there when the alert fires.
  - name: raild-findings
    rules:
      - record: instance:raild_finding_info:held
        expr: >-
          raild_finding_info
          or (instance:raild_finding_info:held and on (job, instance) (up == 0 or raild_ready == 0))
      - record: instance:raild_finding:held
        expr: >-
          raild_finding
          or (instance:raild_finding:held and on (job, instance) (up == 0 or raild_ready == 0))

  - name: raild-totals
    rules:
      - record: rail:raild_rail_transmit_bytes_per_second:sum
        expr: sum without (unit) (raild_rail_transmit_bytes_per_second)
      - record: rail:raild_rail_links_down:sum
        expr: sum without (unit) (raild_rail_links_down)
      - record: job_id:raild_job_transmit_bytes_per_second:sum
        expr: sum without (rail) (raild_job_transmit_bytes_per_second)
