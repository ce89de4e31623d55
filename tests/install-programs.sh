#!/bin/sh
# Installs the programs that the tests run.
#   debian: as root, without starting their services
#   conda:  those that Debian lacks, from conda-forge into .programs
set -eu

if [ "${1-}" = conda ]; then
    packages='kubernetes-server=1.34.3 etcd=3.4.16 kubernetes-helm=4.2.0'
    # micromamba takes a prefix with no slash for a name.
    prefix=$(cd "$(dirname "$0")/.." && pwd)/.programs
    [ "$(cat "$prefix/installed" 2>/dev/null)" != "$packages" ] || exit 0
    if ! command -v micromamba >/dev/null; then
        echo "The Kubernetes tests need kube-apiserver, etcd and helm. With micromamba on the path, this installs them."
        exit
    fi
    rm -rf "$prefix"
    # shellcheck disable=SC2086
    micromamba create --quiet --yes --prefix "$prefix" --override-channels --channel conda-forge $packages &&
        echo "$packages" >"$prefix/installed" || [ "${CI-}" != true ]
    exit
fi

missing=
while read -r program package; do
    PATH=$PATH:/usr/sbin:/sbin command -v "$program" >/dev/null || [ -e "$program" ] ||
        ls /usr/lib/*/"$program" >/dev/null 2>&1 || missing="$missing $package"
done <<LIST
ip iproute2
sysctl procps
setpriv util-linux
ethtool ethtool
snmpd snmpd
snmptrap snmp
lldpd lldpd
sshd openssh-server
visudo sudo
munged munge
slurmctld slurmctld
slurmd slurmd
squeue slurm-client
slurmrestd slurmrestd
slurm-wlm/auth_jwt.so slurm-wlm-jwt-plugin
prometheus prometheus
prometheus-alertmanager prometheus-alertmanager
prometheus-node-exporter prometheus-node-exporter
systemd-analyze systemd
ibsim ibsim-utils
umad2sim/libumad2sim.so libumad2sim0
opensm opensm
ibnetdiscover infiniband-diags
chromium chromium
LIST
[ -n "$missing" ] || exit 0

if [ "$(id -u)" != 0 ] || ! command -v apt-get >/dev/null; then
    echo "Some tests need programs that are missing. On Debian, as root:"
    echo "  apt-get install --no-install-recommends$missing"
    [ "${CI-}" != true ]
    exit
fi

# A package's scripts ask this file before they start a service.
policy=/usr/sbin/policy-rc.d
if [ -e $policy ] || [ -L $policy ]; then
    mv $policy $policy.before-raild
    trap 'mv $policy.before-raild $policy' EXIT
else
    trap 'rm -f $policy' EXIT
fi
trap 'exit 130' INT TERM HUP
printf '#!/bin/sh\nexit 101\n' >$policy
chmod +x $policy
apt-get update -qq
# shellcheck disable=SC2086
DEBIAN_FRONTEND=noninteractive apt-get install -qq --yes --no-install-recommends $missing
