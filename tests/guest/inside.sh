#!/bin/sh
# Runs as root in the guest that boot.sh starts, and nowhere else: it rewrites /etc.
set -eu
[ "$(cat /etc/machine-id)" = 0123456789abcdef0123456789abcdef ]
trap 'journalctl -u raild -o cat --no-pager | tail -n 40' EXIT
PATH=/opt/raild/bin:/share/udev/bin:$PATH
drop_ins=/etc/systemd/system/raild.service.d

step() { echo "== $(cut -d. -f1 /proc/uptime) s: $*"; }
until_true() {
    for _ in $(seq 150); do "$@" && return || sleep 1; done
    echo "gave up waiting for: $*"
    exit 1
}
property() { systemctl show raild --value -p "$1" | grep -qE "$2"; }
logged() { journalctl -u raild -o cat --no-pager | grep -q "$1"; }
restart() { systemctl daemon-reload && systemctl restart raild; }
certificate() {
    openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -config /dev/null -subj /CN=raild \
        -addext subjectAltName=IP:127.0.0.1 -keyout "$1/tls.key" -out "$1/tls.crt" 2>/dev/null
}
served() { curl -fsS --cacert "$1/tls.crt" -u ada:guest-password https://127.0.0.1:17245/-/healthy 2>/dev/null; }

step "install"
systemctl --version | head -n 1
raild init /etc/raild >/dev/null
cd /etc/raild
cp systemd/raild.service /etc/systemd/system/
mkdir $drop_ins
raild sim /srv/sim --gpus 2 --interval 10s >/srv.log &
until_true grep -q Ctrl-C /srv.log
cp /srv/sim/id_ed25519 secrets/
cp /srv/sim/known_hosts .
sed -n 's/.*"community": "\(.*\)"/\1/p' /srv/sim/raild.yml | head -n 1 >secrets/community
chmod 600 secrets/*
sed -e /state_dir/d -e 's|"community": .*|"community_file": "secrets/community"|' \
    -e 's|"id_ed25519"|"secrets/id_ed25519"|' -e 's|"jobs.yml"|"/srv/sim/jobs.yml"|' /srv/sim/raild.yml >raild.yml

step "readiness, and polling with the secrets as credentials"
systemctl enable --now raild
curl -fsS http://127.0.0.1:17245/-/healthy
until_true property StatusText '^15 of 15 targets up'
grep -E '^(Uid|CapBnd|NoNewPrivs|Seccomp):' "/proc/$(systemctl show raild --value -p MainPID)/status"
raild status

step "reload"
sed -i 's/"cluster": "sim"/"cluster": "reloaded"/' raild.yml
systemctl reload raild
until_true logged "reloaded /etc/raild/raild.yml"
curl -fsS http://127.0.0.1:17245/api/v1/status | grep -q '"cluster": "reloaded"'

step "maintenance, as root"
raild maintenance add leaf01 --for 1h --reason trial

step "the watchdog leaves a healthy daemon alone, and restarts a frozen one, which keeps its state"
until_true sh -c "[ \$(ps -o etimes= -p $(systemctl show raild --value -p MainPID)) -gt 100 ]"
property NRestarts '^0$'
systemctl kill --signal STOP raild
until_true logged "Watchdog timeout"
until_true property NRestarts '^1$'
until_true property ActiveState '^active$'
raild maintenance list | grep trial
kill $!

step "a wrong configuration is not retried"
echo "nonsense: 1" >raild.yml
restart || true
property ActiveState '^failed$'
logged "line 1: nonsense"

step "TLS from credentials"
certificate secrets
hash=$(python -c 'import bcrypt; print(bcrypt.hashpw(b"guest-password", bcrypt.gensalt(4)).decode())')
printf 'tls_server_config: {cert_file: tls.crt, key_file: tls.key}\nbasic_auth_users: {ada: "%s"}\n' "$hash" >secrets/web.yml
echo "web_config_file: secrets/web.yml" >raild.yml
restart
served secrets

step "TLS from a folder of a group, renewed with no restart"
groupadd --system raild-web
install -d -m 2750 -g raild-web web
install -m 640 secrets/web.yml secrets/tls.* web/
printf '[Service]\nSupplementaryGroups=raild-web\n' >$drop_ins/web.conf
echo "web_config_file: web/web.yml" >raild.yml
restart
certificate /tmp
install -m 640 /tmp/tls.* web/
until_true served /tmp

step "InfiniBand: the real tools on ibsim, which may run only if they can open the kernel's own umad device"
ip link add eth0 type veth peer name eth1
ip link set eth0 up
rdma link add rxe0 type rxe netdev eth0
ln -s /share/udev/bin/udevadm /run/systemd-udevd
SYSTEMD_LOG_LEVEL=err /run/systemd-udevd --daemon
sed -n 's/^#   //p' systemd/infiniband.conf | sh -e
until_true sh -c 'ls -l /dev/infiniband/umad0 | grep raild-umad'
mkdir -p /srv/ib
cd /srv/ib
cat >subnet.net <<NET
Hca	1 "gpu1 mlx5_0"
[1]	"leaf1"[1]	# lid 0 4xHDR

Hca	1 "gpu2 mlx5_0"
[1]	"leaf1"[2]	# lid 0 4xHDR

Switch	8 "leaf1"
[1]	"gpu1 mlx5_0"[1]	# lid 0 4xHDR
[2]	"gpu2 mlx5_0"[1]	# lid 0 4xHDR
NET
stdbuf -oL ibsim -n -s subnet.net >ibsim.log 2>&1 &
until_true grep -q "simulator ready" ibsim.log
OSM_CACHE_DIR=$PWD OSM_TMP_DIR=$PWD ibsim-run opensm -f "$PWD/opensm.log" -d2 >/dev/null 2>&1 &
until_true grep -qs "SUBNET UP" opensm.log
for tool in ibnetdiscover iblinkinfo perfquery; do
    printf '#!/bin/sh\nexec 3<>/dev/infiniband/umad0\ncd /tmp\nexec ibsim-run /usr/sbin/%s "$@"\n' $tool >$tool
    chmod +x $tool
done
cd /etc/raild
echo "infiniband: {bin_dir: /srv/ib}" >raild.yml
restart
until_true logged umad0
cp systemd/infiniband.conf $drop_ins/
restart
until_true sh -c 'curl -fsS http://127.0.0.1:17245/metrics | grep -m 1 "^raild_switch_port_transmit_bytes_total.*leaf1"'

step "stop"
systemctl stop raild
property Result '^success$'
if logged Traceback; then exit 1; fi
echo PASSED
