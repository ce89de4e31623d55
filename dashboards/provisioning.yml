# Copy to /etc/grafana/provisioning/dashboards/raild.yml.
apiVersion: 1
providers:
  - name: raild
    folder: raild
    type: file
    options:
      path: /etc/raild/dashboards
