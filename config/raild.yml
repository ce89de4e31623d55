# raild's configuration. Paths are relative to this file, and it needs only one of switches, infiniband
# and nodes: take the # from the lines that you want.
# Try it with: raild check -c raild.yml --connect

listen: 127.0.0.1:17245
# web_config_file: web.yml             # TLS and passwords, with the keys of Prometheus's exporter-toolkit
interval: 10s
# cluster: prod-a                      # names this fabric in pages
# external_url: https://raild.example  # the base of links in alerts, behind a proxy

# switches:
#   - names: leaf[01-08],spine[1-4]    # a Slurm host list, or a YAML list
#     address: "{name}.mgmt"           # host or host:port; by default the name
#     snmp: {version: 2c, community_file: secrets/community}
#   - names: leaf[09-16]
#     snmp:
#       version: 3
#       user: raild
#       password_file: secrets/snmp_password
#       auth_protocol: sha256
#       privacy_protocol: aes128
#   - names: leaf[17-24]               # or eapi: or nvue:, with the same keys
#     gnmi: {user: raild, password_file: secrets/switch_password, tls: {ca_file: switches-ca.crt}}

# traps: {listen: ":17245"}            # UDP; a link trap prompts a poll

# infiniband: {}                       # the diagnostic tools on this host; or {via: "ufm[1-2]", sudo: true}

# nodes:
#   - names: gpu[001-064]
#     ssh: {user: raild, key_file: secrets/id_ed25519, known_hosts: known_hosts}
#     roles: {mlx5_bond_0: storage}    # only where raild guesses wrong
#   - names_from: {slurm: {}}          # or kubernetes, file_sd or http_sd; the last two also give switches

# cabling: cabling.csv                 # for what LLDP cannot tell: node,hca,gpu_index,switch,port
# plan: plan.csv                       # an intended cabling to compare with: such a table, topology.dot or NDT

# jobs:
#   slurm: {}                          # squeue on this host; or {via: login1, ssh: {...}}; or {url: ...}
#   kubernetes: {kubeconfig: secrets/kubeconfig}    # for the account in kubernetes-rbac.yml
#   file: jobs.yml                     # - {job_id: "4242", nodes: "gpu[001-004]"}
