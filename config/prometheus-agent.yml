# For a shard that the central Prometheus cannot scrape. Run this beside it, with --enable-feature=agent, and the
# central one with --web.enable-remote-write-receiver. The rules stay on the central one.
global:
  scrape_interval: 10s

scrape_configs:
  - job_name: raild
    static_configs:
      - targets: ["127.0.0.1:17245"]
        # Each raild needs a name of its own here, across all clusters.
        # Add no other label that differs between them.
        labels: {instance: raild-0}

remote_write:
  - url: http://prometheus.example:9090/api/v1/write
    queue_config: {batch_send_deadline: 1s}
