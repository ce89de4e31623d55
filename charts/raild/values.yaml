# No image is published: build the Containerfile, and name it here. The tag is by default the chart's appVersion.
image:
  repository: registry.invalid/raild
  tag: ""
  pullPolicy: IfNotPresent
  pullSecrets: []

# This becomes raild.yml. The chart sets listen, state_dir and the drain ledger, and external_url unless you do.
config:
  jobs:
    # Set this to null if jobs do not run in Kubernetes.
    kubernetes: {}

# Files to put beside raild.yml, by name, such as known_hosts or cabling.csv.
files: {}

# A Secret of yours in the release's namespace. Its key NAME is the file secrets/NAME in config.
existingSecret: ""

# Set this if config has a web_config_file that turns on TLS.
https: false

persistence:
  size: 10Gi
  # It needs working file locks, so prefer block storage to NFS. By default it is the cluster's default class.
  storageClass: ""
  existingClaim: ""

# Whether to give raild's account its rights. Without them it can read neither jobs nor nodes from Kubernetes.
rbac:
  create: true

# With a host, the chart makes an Ingress, and alerts link to it. raild asks for no password unless config says so.
ingress:
  host: ""
  className: ""
  tlsSecret: ""
  annotations: {}

# These two need prometheus-operator. Give them the labels that your Prometheus selects.
serviceMonitor:
  enabled: true
  labels: {}
  interval: 10s
  # More fields of the endpoint, such as tlsConfig or basicAuth.
  endpoint: {}
prometheusRule:
  # The rules cover every raild in a Prometheus, so enable them, and the dashboards, in only one release.
  enabled: true
  labels: {}

# A ConfigMap for each dashboard, for the sidecar of Grafana's chart.
dashboards:
  enabled: true
  labels: {grafana_dashboard: "1"}
  annotations: {}

# A CronJob that cordons unfit nodes, under an account of its own.
drain:
  enabled: false
  schedule: "* * * * *"
  # More options of `raild drain`, such as [--limit, "20%"].
  args: []
  # For a daemon with TLS or a login: variables such as RAILD_CA_FILE, and a Secret to mount at /etc/raild/secrets.
  env: []
  existingSecret: ""
  resources:
    requests: {cpu: 100m, memory: 128Mi}

# Memory grows with the fabric, so there is no limit.
resources:
  requests: {cpu: 500m, memory: 512Mi}

podAnnotations: {}
# These also place the CronJob. Keep both off the nodes that raild watches.
nodeSelector: {}
tolerations: []
affinity: {}
priorityClassName: ""
