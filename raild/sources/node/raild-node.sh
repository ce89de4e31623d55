#!/bin/sh
# Everything that raild runs on a node. It only reads, and needs no root. Where a site has installed raild-modules,
# `health` also runs that, through sudo.
#
#   discover SYSFS [lldp] [nvidia_smi]
#   probe SYSFS hca=NAME...
#   minors SYSFS
#   sweep SYSFS [hca=NAME@PORT]... [skip=NAME[@COUNTER]]... [net=NAME]... [pci=ADDRESS]... [ethtool] [queue_pairs]
#   nvlink SYSFS
#   health SYSFS [pci=ADDRESS]... [net=NAME]... [module=[ADDRESS]@[NAME]]...
#   serve SYSFS
#
# raild sends this file to `sh -s -- VERB ...`. Installed as a key's forced command, it takes
# the same words from SSH_ORIGINAL_COMMAND and never runs what is sent.
#
# Output is in parts. Each starts with "@@ PART UPTIME [SUBJECT]"; files print as PATH<tab>VALUE.
# The last part is "end", and its subject is the version of this format.

part() {
    uptime=0
    read -r uptime _ 2>/dev/null </proc/uptime
    printf '\n@@ %s %s %s\n' "$1" "$uptime" "${2-}"
}

# The shell's own read: a process for each file would cost thirty times as much.
show() {
    for file; do
        value=
        { read -r value <"$file"; } 2>/dev/null
        [ -z "$value" ] || printf '%s\t%s\n' "$file" "$value"
    done
}

resolve() {
    for link; do
        if cd -P "./$link" 2>/dev/null; then
            printf '%s\t%s\n' "$link" "$PWD"
            cd "$root" || exit 1
        elif [ -L "$link" ]; then
            # In a container, /sys/devices may be masked; the link still names the device.
            printf '%s\t%s\n' "$link" "$(readlink "$link")"
        fi
    done
}

list() {
    for entry; do
        [ ! -e "$entry" ] || printf '%s\t-\n' "$entry"
    done
}

tool() {
    seconds=$1
    shift
    if ! command -v "$1" >/dev/null; then
        echo "@! $1 is not installed"
    elif [ -n "$can_limit" ]; then
        timeout -s KILL "$seconds" "$@" 2>/dev/null || printf '\n@! %s failed with status %s\n' "$1" $?
    else
        "$@" 2>/dev/null || printf '\n@! %s failed with status %s\n' "$1" $?
    fi
}

# nvidia-smi can hang in the driver, where no signal ends it. It inherits descriptor 9, and with it this lock, so no
# other is started beside it. The lock is on a directory: nothing is written.
alone() {
    [ -z "$can_lock" ] || timeout -s KILL "$1" flock 9 2>/dev/null && return
    echo "@! an earlier nvidia-smi has not ended"
    return 1
}

# A read can hang in a sick driver and outlive the connection, and raild too. So each command holds one of three locks
# on descriptor 7, which all that it starts inherits. They are on directories: nothing is written.
take_turn() {
    [ -n "$can_lock" ] || return 0
    tried=0 last=
    for lock in bus devices class/net class/infiniband; do
        [ -d "$lock" ] && [ -r "$lock" ] && [ $tried -lt 3 ] || continue
        exec 7<"$lock"
        flock -n 7 2>/dev/null
        # Any other failure means that this file system has no locks.
        [ $? -eq 1 ] || return 0
        tried=$((tried + 1)) last=$lock
    done
    # Commands that are merely running, such as those of a second raild, soon end.
    [ -z "$last" ] || timeout 2 flock 7 2>/dev/null && return
    echo "raild-node: earlier commands hang on this node, so no more are started until one ends;" \
        "look for this account's processes, and for a stuck driver" >&2
    exit 3
}

wanted() {
    case " $words " in *" $1 "*) return 0 ;; esac
    return 1
}

discover() {
    take_turn
    part sysfs
    show /proc/sys/kernel/hostname /proc/sys/kernel/random/boot_id
    printf 'login\t%s\n' "${SSH_CONNECTION-}"
    ! can_serve || printf 'serves\t-\n'
    for hca in class/infiniband/*; do
        resolve "$hca/device" "$hca/device/physfn"
        show "$hca/node_guid" "$hca/sys_image_guid" "$hca/parent" "$hca/device/numa_node"
        list "$hca/device/driver" "$hca/device/infiniband" "$hca/device/net" "$hca"/device/net/* "$hca/ports/17"
        for port in "$hca"/ports/*; do
            # In switchdev mode each virtual function adds a port, and each port's state costs a firmware command.
            if [ -d "$hca/ports/17" ] && [ "${port##*/}" != 1 ]; then
                net= label=
                { read -r net <"$port/gid_attrs/ndevs/0" && read -r label <"class/net/$net/phys_port_name"; } 2>/dev/null
                case $net:$label in ?*: | *:p[0-9]*) ;; *) continue ;; esac
            fi
            show "$port/state" "$port/rate" "$port/link_layer" "$port/gid_attrs/ndevs/0" \
                "$port"/gids/[0-9] "$port"/gids/1[0-5]
        done
    done
    for net in class/net/*; do
        case $net in class/net/cali* | class/net/lxc*) continue ;; esac
        show "$net/address" "$net/operstate" "$net/speed" "$net/dev_port" "$net/phys_port_name" \
            "$net/bonding/mode" "$net/bonding/slaves" "$net/bonding_slave/perm_hwaddr"
    done
    for pci in bus/pci/devices/*; do
        class=
        { read -r class <"$pci/class"; } 2>/dev/null
        case $class in
        0x03* | 0x12*)
            resolve "$pci" "$pci/physfn"
            show "$pci/class" "$pci/vendor" "$pci/numa_node"
            ;;
        0x02*)
            pci_seen=1
            [ ! -e "$pci/physfn" ] || continue
            resolve "$pci"
            list "$pci"/net/*
            show "$pci/class" "$pci/numa_node" "$pci"/infiniband_verbs/*/ibdev
            # The folders above a function are those of the bridges on its way to the CPU.
            step=$pci
            while [ -e "$step/current_link_width" ]; do
                show "$step/current_link_width" "$step/current_link_speed" "$step/max_link_width" "$step/max_link_speed"
                step=$step/..
            done
            ;;
        0x*) pci_seen=1 ;;
        esac
    done
    [ -z "${pci_seen-}" ] || list bus/pci/devices
    part addresses
    tool 5 ip -o addr show
    if wanted lldp; then
        part lldp
        tool 5 lldpctl -f json
    fi
    if wanted nvidia_smi && [ -d class ]; then
        part nvidia_smi
        exec 7<&-
        # Not the lock of `nvlink`, whose slow run must not cost the affinity.
        { alone 10 && tool 20 nvidia-smi topo -m; } 9<class
    fi
}

# mlx5 writes to the kernel's log when its firmware refuses a read, and some functions refuse them all. So the first
# refusal ends the reading of a device that has given nothing, and the second in a row ends that of a folder.
count() {
    folder=$1
    shift
    for counter; do
        file=$port/$folder/$counter
        [ -r "$file" ] || continue
        case $skipped in *" $hca "* | *" $hca@$folder "* | *" $hca@$counter "*) continue ;; esac
        value=
        { read -r value <"$file"; } 2>/dev/null
        if [ -n "$value" ]; then
            printf '%s\t%s\n' "$file" "$value"
            gave=$folder failed=
            continue
        fi
        # Other vendors' drivers fail quietly, and a device that has just left has refused nothing.
        vendor=0x15b3
        [ ! -r "class/infiniband/$hca/device/vendor" ] || read -r vendor <"class/infiniband/$hca/device/vendor"
        [ "$vendor" = 0x15b3 ] && [ -e "$file" ] || continue
        case $gave:$failed in
        :*) refused=$hca ;;
        *:"$folder") refused=$hca@$folder ;;
        # One firmware command fills this whole folder, and it has just been answered.
        hw_counters:) failed=$folder && continue ;;
        *) refused=$hca@$counter ;;
        esac
        skipped="$skipped$refused " failed=$folder
        printf 'refused/%s\t-\n' "$refused"
    done
}

# Finds out, with one failed read at most, whether the functions of a card refuse their counters.
probe() {
    take_turn
    part sysfs
    skipped=' '
    for word in $words; do
        hca=${word#hca=} gave= failed=
        port=class/infiniband/$hca/ports/1
        for wanted_counter in port_xmit_wait port_rcv_data; do
            count counters "$wanted_counter"
            [ "$skipped" = ' ' ] || return
        done
    done
}

read_port() {
    show "$port/state" "$port/rate"
    if [ -d "$port/counters_ext" ]; then
        count counters_ext port_rcv_data_64 port_xmit_data_64 port_rcv_packets_64
    else
        count counters port_rcv_data port_xmit_data port_rcv_packets
    fi
    layer=
    { read -r layer <"$port/link_layer"; } 2>/dev/null
    [ "$layer" != InfiniBand ] || count counters port_xmit_wait symbol_error port_rcv_errors port_xmit_discards \
        link_error_recovery link_downed local_link_integrity_errors
    count hw_counters rx_bytes tx_bytes rx_pkts np_cnp_sent tx_cnp_pkts np_cnp_pkts rp_cnp_handled rx_cnp_pkts \
        np_ecn_marked_roce_packets rx_ecn_marked_pkts roce_adp_retrans local_ack_timeout_err to_retransmits \
        packet_seq_err seq_err_naks_rcvd out_of_sequence oos_drop_count
}

sweep() {
    take_turn
    # Every tool inherits this copy of the output. So the command lasts as long as one hangs, and raild knows of it.
    exec 8>&1
    part sysfs
    show /proc/sys/kernel/random/boot_id
    list class/infiniband/*
    skipped=' '
    for word in $words; do
        case $word in skip=*) skipped="$skipped${word#skip=} " ;; esac
    done
    for word in $words; do
        name=${word#*=}
        case $word in
        hca=*)
            case $name in *@*) ;; *) name=$name@1 ;; esac
            [ "$hca" = "${name%@*}" ] || hca=${name%@*} gave= failed=
            port=class/infiniband/$hca/ports/${name##*@}
            read_port
            ;;
        net=*) show "class/net/$name/operstate" "class/net/$name/speed" ;;
        pci=*) list "bus/pci/devices/$name" "bus/pci/devices/$name/driver" "bus/pci/devices/$name/infiniband" ;;
        esac
    done
    if wanted ethtool; then
        for word in $words; do
            case $word in net=*)
                part ethtool "${word#net=}"
                # One budget for all wires, so that a sick driver does not cost the link states.
                if [ "${uptime%.*}" -lt "${give_up:=$((${uptime%.*} + 3))}" ]; then
                    tool 2 ethtool -S "${word#net=}"
                else
                    echo "@! ethtool is too slow to read every wire"
                fi
                ;;
            esac
        done | grep -E '^@|_phy:|pause|pfc_|_err|correct|_stat_discard|link_down|^ *[rt]x_(bytes|total_frames):' |
            grep -vE '^ *([rt]x_?|\[)[0-9]' # those of single queues and frame sizes
    fi
    if wanted queue_pairs; then
        for word in $words; do
            case $word in hca=*@*) word=${word#hca=} ;; *) continue ;; esac
            [ -d "class/infiniband/${word%@*}" ] || continue
            part queue_pairs "$word"
            left=$((${stop_listing:=$((${uptime%.*} + 3))} - ${uptime%.*}))
            if [ $left -gt 0 ]; then
                # Without a port, rdma has the firmware asked twice about each queue pair.
                tool $left rdma -j res show qp link "${word%@*}/${word##*@}"
            else
                echo "@! rdma is too slow to list every port's queue pairs"
            fi
        done
    fi
}

# To read these files wakes each GPU and takes the driver's locks, so they are guarded as nvidia-smi is.
minors() {
    part minors
    [ -d class ] && [ -d ../proc/driver/nvidia/gpus ] || return
    { alone 1 && tool 5 grep -H '^Device Minor' ../proc/driver/nvidia/gpus/*/information; } 9<class
}

# Prints the lines that match, and fails if nvidia-smi was killed or is missing: another try would do no better.
smi() {
    part "$1"
    pattern=$2
    shift 2
    said=$(tool 15 nvidia-smi "$@" | grep -E "^@|^GPU |Unable|GPU is lost|$pattern")
    printf '%s\n' "$said"
    case $said in *"status 137" | *"not installed") return 1 ;; esac
}

nvlink() {
    part nvlink_query
    if [ -z "$can_lock" ]; then
        echo "@! flock and timeout are needed to run nvidia-smi safely; install them"
        return
    fi
    {
        alone 1 &&
            smi nvlink_query '^    [A-Z][A-Za-z ]*$|GPU UUID|^ {8}(Current|State|Status|CliqueId|ClusterUUID) +:' -q &&
            smi nvlink_status . nvlink -s &&
            smi nvlink_errors '(Replay|Recovery|CRC|Rx|Symbol|integrity) Errors:|recovery (failed )?events:' nvlink -e
    } 9<.
}

# The last line of each of the kernel's AER files is its total.
pcie_errors() {
    for file in "$1/aer_dev_correctable" "$1/aer_dev_nonfatal" "$1/aer_dev_fatal"; do
        [ -r "$file" ] || continue
        while read -r name value; do
            case $name in TOTAL_ERR_*) printf '%s\t%s\n' "$file" "$value" ;; esac
        done <"$file"
    done
}

# Prints the lines that match, and fails if ethtool was killed: a driver that is so slow is asked nothing more.
statistics() {
    part "$1" "$net"
    shift
    said=$(tool 2 ethtool "$@" "$net" | grep -E '^@|_phy:|fec_|_pcs_|correct|link_down|Lane [0-9]')
    printf '%s\n' "$said"
    case $said in *"status 137") return 1 ;; esac
}

health() {
    part health
    [ -d class/infiniband ] || return
    if [ -z "$can_lock" ]; then
        echo "@! flock and timeout are needed to read link health safely; install them"
        return
    fi
    # This lock is not one that a sweep waits for. Every tool inherits it, and the copy of the output.
    exec 9<class/infiniband 8>&1
    if ! timeout -s KILL 20 flock 9 2>/dev/null; then
        echo "@! an earlier reading of link health has not ended; look for a stuck driver"
        return
    fi
    part sysfs
    show /proc/sys/kernel/random/boot_id
    ports= give_up=$((${uptime%.*} + 15))
    for word in $words; do
        case $word in
        pci=*) pcie_errors "bus/pci/devices/${word#pci=}" ;;
        module=*) ports="$ports ${word#module=}" ;;
        esac
    done
    for word in $words; do
        case $word in net=*) net=${word#net=} ;; *) continue ;; esac
        [ -e "class/net/$net" ] || continue
        if [ "${uptime%.*}" -ge $give_up ]; then
            part ethtool "$net"
            echo "@! ethtool is too slow to read every wire"
            return
        fi
        statistics ethtool -S && statistics fec -I --show-fec || return
    done
    # sudo logs each refusal and may mail it to root, so it is tried only where the site has installed this program.
    [ -n "$ports" ] && granted=$(command -v raild-modules) || return
    part sudo
    if [ "$(id -u)" = 0 ]; then
        echo "$ports" | "$granted"
    else
        echo "$ports" | sudo -n "$granted"
    fi 2>/dev/null
}

# A forced command has to find its own file again.
can_serve() {
    [ -n "$can_limit" ] && { [ -z "$forced" ] || grep -q '^serve() {$' "$0" 2>/dev/null; }
}

# Takes each line of input that starts with "#? " as a forced command takes its words, which spares the node a login
# shell for each. It ends with its input, after five idle minutes, or with a command that fails.
serve() {
    can_serve || exit 2
    # All that it starts inherits this copy of the output. So the channel lasts as long as anything hangs.
    exec 6>&1
    served=0 said=
    while printf '%s\n@@ ready %s\n' "$said" $served; do
        # The limit on memory is for a line that never ends.
        request=$(ulimit -v 262144 2>/dev/null; exec timeout 300 grep -m 1 '^#? ') || exit 0
        # A tool that floods must not fill the node's memory. raild asks again, in a session that it can cut off.
        said=$({
            export SSH_ORIGINAL_COMMAND="${request#???}"
            exec </dev/null
            # The file is read anew, so a copy that has been replaced is not run again.
            [ -z "$forced" ] || exec /bin/sh "$0"
            main
        } | head -c 8388608)
        case $said in *'@@ end '*) ;; *) exit 2 ;; esac
        served=$((served + 1))
    done
    exit 0
}

main() {
    PATH=$PATH:/usr/sbin:/sbin:/usr/local/sbin
    LC_ALL=C
    export LC_ALL
    forced=
    if [ $# -eq 0 ]; then
        [ -n "$served" ] || forced=1
        set -f
        command=${SSH_ORIGINAL_COMMAND-}
        # shellcheck disable=SC2086
        set -- ${command#sh -s -- }
        set +f
    fi
    for word; do
        case $word in *[!A-Za-z0-9_./:=@+-]* | *..* | *=*/* | *=-*)
            echo "raild-node: refused an argument with unusual characters" >&2
            exit 2
            ;;
        esac
    done
    case ${1-}:${2-} in
    discover:/* | probe:/* | minors:/* | sweep:/* | nvlink:/* | health:/* | serve:/*) ;;
    *)
        echo "raild-node: usage: discover|probe|minors|sweep|nvlink|health|serve SYSFS [WORD]..." >&2
        exit 2
        ;;
    esac
    verb=$1 root=$2
    shift 2
    words=$*
    give_up= stop_listing= hca=
    can_limit=$(command -v timeout)
    can_lock=${can_limit:+$(command -v flock)}
    [ "$verb" != serve ] || serve
    if ! cd "$root" 2>/dev/null; then
        echo "raild-node: $root is not a directory; check the sysfs setting" >&2
        exit 2
    fi
    "$verb" </dev/null
    part end 2
}

served=
main "$@"
