# A whole Prometheus configuration. In an existing one, add the rule files and the scrape job.
global:
  scrape_interval: 10s
  evaluation_interval: 10s

rule_files:
  - recording-rules.yml
  - alert-rules.yml

alerting:
  alertmanagers:
    - static_configs:
        - targets: ["127.0.0.1:9093"]

scrape_configs:
  # RaildDown looks for this job name.
  - job_name: raild
    static_configs:
      - targets: ["127.0.0.1:17245"]
    # For a raild with a web_config_file. The target above must then be a name that its certificate has.
    # scheme: https
    # tls_config: {ca_file: ca.crt, cert_file: client.crt, key_file: client.key}
    # basic_auth: {username: prometheus, password_file: password}

  # This has a target only during a drill, when drill.yml names it. Its own job name keeps it apart from production's
  # series and dashboards, and its alerts end when it stops.
  - job_name: raild-drill
    file_sd_configs:
      - files: ["drill*.yml"]
