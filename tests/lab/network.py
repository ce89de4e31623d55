"""Switches and nodes as network namespaces, with real snmpd, lldpd and sshd, and a management host among them."""

import contextlib
import ctypes
import os
import shutil
import signal
import tempfile
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import asyncssh
import pytest

from tests.lab.daemon import fetch
from tests.lab.programs import Process, need, run, wait_for
from tests.sysfs import Tree

COMMUNITY = "lab-community-Zq7"
PASSWORD, PRIVACY_PASSWORD = "lab-password-Xv3", "lab-privacy-Kd9"
# By user: net-snmp's names for the protocols, then raild's.
V3_USERS = {
    "u256": ("SHA-256", "AES", "sha256", "aes128"),
    "u512": ("SHA-512", "AES-256", "sha512", "aes256"),
    "u224": ("SHA-224", "AES-192", "sha224", "aes192"),
    "u384": ("SHA-384", "AES-256-C", "sha384", "aes256c"),
}
_CLONE_NEWNET = 0x40000000


class Namespace:
    def __init__(self, lab, name):
        self.name, self.folder, self._lab = name, lab.folder / name, lab
        self.netns = f"{lab.folder.name}-{name}"
        self.prefix = ("ip", "netns", "exec", self.netns)
        self.interfaces = []
        self.folder.mkdir()
        run("ip", "netns", "add", self.netns)
        lab.stack.callback(self._remove)
        self.ip("link set lo up")

    def _remove(self):
        # Whatever is still in a namespace of this lab was started by it.
        for pid in run("ip", "netns", "pids", self.netns).stdout.split():
            with contextlib.suppress(ProcessLookupError):
                os.kill(int(pid), signal.SIGKILL)
        run("ip", "netns", "del", self.netns)

    def ip(self, *commands):
        run("ip", "-n", self.netns, "-batch", "-", input="\n".join(commands))

    def run(self, *command, **options):
        return run(*self.prefix, *command, **options)

    def start(self, *command, env=None, log=None):
        process = Process([*self.prefix, *command], self.folder / f"{log or Path(command[0]).name}.log", env)
        self._lab.stack.callback(process.stop)
        return process

    def call(self, function, *arguments):
        """In a thread that has entered the namespace. Sockets that it opens stay there."""

        def inside():
            with open(f"/run/netns/{self.netns}") as handle:
                assert ctypes.CDLL(None).setns(handle.fileno(), _CLONE_NEWNET) == 0
            return function(*arguments)

        with ThreadPoolExecutor(1) as thread:
            return thread.submit(inside).result()

    def fetch(self, url):
        return self.call(fetch, url)

    def set_links(self, state):
        self.ip(*(f"link set {interface} {state}" for interface in self.interfaces))


class Lab:
    def __init__(self):
        need("ip", "nsenter")
        if os.geteuid() != 0:
            pytest.skip("network namespaces need root")
        self.stack = contextlib.ExitStack()
        self.devices = {}
        self.addresses = {}

    def __enter__(self):
        # Short, for the sockets in it, and open to the unprivileged users that some daemons become.
        self.folder = Path(tempfile.mkdtemp(prefix="raild-"))
        self.folder.chmod(0o755)
        self.stack.callback(shutil.rmtree, self.folder)
        self.host = Namespace(self, "host")
        # `ip netns exec` mounts a new /sys, without the cgroups that slurmd looks for.
        self.host.prefix = ("nsenter", f"--net=/run/netns/{self.host.netns}")
        # Slurm cannot resolve 127.0.0.1 while that is the only address.
        self.host.ip("addr add 127.0.0.2/8 dev lo", "link add br0 type bridge", "addr add 198.19.0.1/24 dev br0")
        self.host.ip("link set br0 up")
        for name in ("host_key", "client_key"):
            key = asyncssh.generate_private_key("ssh-ed25519")
            key.write_private_key(self.folder / name)
            key.write_public_key(self.folder / f"{name}.pub")
            (self.folder / name).chmod(0o600)
        (self.folder / "known_hosts").write_text("198.19.0.* " + (self.folder / "host_key.pub").read_text())
        return self

    def __exit__(self, failure, *_):
        for log in self.folder.glob("*/*.log") if failure else ():
            print(f"--- {log}\n{log.read_text(errors='replace')[-800:]}")
        self.stack.close()

    def device(self, name):
        device = self.devices[name] = Namespace(self, name)
        self.addresses[name] = f"198.19.0.{len(self.devices) + 1}"
        self.host.ip(f"link add {name} type veth peer name eth0 netns {device.netns}", f"link set {name} master br0 up")
        device.ip(f"addr add {self.addresses[name]}/24 dev eth0", "link set eth0 up")
        device.interfaces.append("eth0")
        return device

    def cable(self, one, one_port, other, other_port):
        one.ip(f"link add {one_port} type veth peer name {other_port} netns {other.netns}", f"link set {one_port} up")
        other.ip(f"link set {other_port} up")
        one.interfaces.append(one_port)
        other.interfaces.append(other_port)

    def start_switch(self, switch):
        need("snmpd")
        agentx = switch.folder / "agentx"
        lines = [f"agentaddress udp:{self.addresses[switch.name]}:161", f"rocommunity {COMMUNITY}"]
        lines += [f"sysName {switch.name}", "master agentx", f"agentXSocket {agentx}"]
        for user, (auth, privacy, *_) in V3_USERS.items():
            lines += [f"createUser {user} {auth} {PASSWORD} {privacy} {PRIVACY_PASSWORD}", f"rouser {user} priv"]
        (switch.folder / "snmpd.conf").write_text("\n".join(lines) + "\n")
        environment = {"SNMP_PERSISTENT_DIR": str(switch.folder / "state"), "MIBS": ""}
        switch.start("snmpd", "-f", "-C", "-c", switch.folder / "snmpd.conf", "-LE", "4", env=environment)
        wait_for(agentx.exists, "snmpd")
        self.start_lldpd(switch, "configure lldp portidsubtype ifname", "-x", "-X", agentx)

    def start_lldpd(self, device, setting="", *options):
        need("lldpd")
        lines = f"configure system hostname {device.name}.lab.invalid\nconfigure lldp tx-interval 1\n"
        (device.folder / "lldpd.conf").write_text(f"{lines}configure lldp tx-hold 30\n{setting}\n")
        device.start("lldpd", "-d", *options, "-u", device.folder / "lldpd.sock", "-O", device.folder / "lldpd.conf")

    def start_node(self, node, **environment):
        """Its RDMA devices are for the caller to put in the tree. Its network interfaces are the kernel's own."""
        sshd, lldpctl, _ = need("sshd", "lldpctl", "ethtool")
        tree = Tree(node.folder)
        (tree.root / "class").mkdir()
        (tree.root / "class/net").symlink_to("/sys/class/net")
        tree.script("lldpctl", f'exec {lldpctl} -u {node.folder}/lldpd.sock "$@"')
        environment |= {"PATH": f"{tree.bin}:/usr/bin:/bin", "HOME": node.folder}
        settings = {
            "HostKey": self.folder / "host_key",
            "AuthorizedKeysFile": self.folder / "client_key.pub",
            "SetEnv": " ".join(f"{name}={value}" for name, value in environment.items()),
            "StrictModes": "no",
            "UsePAM": "no",
            "PidFile": "none",
        }
        (node.folder / "sshd.conf").write_text("".join(f"{key} {value}\n" for key, value in settings.items()))
        os.makedirs("/run/sshd", exist_ok=True)
        server = node.start(sshd, "-D", "-e", "-f", node.folder / "sshd.conf")
        wait_for(lambda: "Server listening" in server.output, "sshd")
        return tree

    def switch_settings(self, name, user=None):
        snmp = {"version": "2c", "community": COMMUNITY}
        if user:
            auth, privacy = V3_USERS[user][2:]
            snmp = {"version": "3", "user": user, "password": PASSWORD, "privacy_password": PRIVACY_PASSWORD}
            snmp |= {"auth_protocol": auth, "privacy_protocol": privacy}
        return {"names": name, "address": self.addresses[name], "snmp": snmp}

    def ssh_settings(self):
        return {"user": "root", "key_file": f"{self.folder}/client_key", "known_hosts": f"{self.folder}/known_hosts"}

    def node_settings(self, name):
        sysfs = f"{self.folder}/{{name}}/sys"
        return {"names": name, "address": self.addresses[name], "ssh": self.ssh_settings(), "sysfs": sysfs}
