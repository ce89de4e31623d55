"""Real UDP flows, hashed over four uplinks by the kernel, counted by snmpd."""

import socket
import statistics
import threading

import pytest

from tests.lab.daemon import Raild
from tests.lab.network import Lab
from tests.lab.programs import need, wait_for

pytestmark = pytest.mark.xdist_group("ecmp")

UPLINKS = [f"swp3{number}" for number in range(1, 5)]
SOURCE, SINK = "198.18.1.1", "198.18.2.2"


@pytest.fixture(scope="module")
def fabric():
    need("sysctl")
    with Lab() as lab:
        sender, leaf, spine, receiver = map(lab.device, ("gpu001", "leaf01", "spine1", "sink"))

        def join(network, one, one_port, other, other_port):
            lab.cable(one, one_port, other, other_port)
            one.ip(f"addr add 198.18.{network}.1/24 dev {one_port}")
            other.ip(f"addr add 198.18.{network}.2/24 dev {other_port}")

        join(1, sender, "ens1", leaf, "swp1")
        join(2, spine, "swp9", receiver, "ens1")
        for number, port in enumerate(UPLINKS, 1):
            join(10 + number, leaf, port, spine, f"swp{number}")
        for switch in (leaf, spine):
            settings = ("ip_forward=1", "fib_multipath_hash_policy=1", "conf.all.rp_filter=0")
            switch.run("sysctl", "-w", *(f"net.ipv4.{setting}" for setting in settings))
            lab.start_switch(switch)
        sender.ip("route add 198.18.2.0/24 via 198.18.1.2")
        leaf.ip("route add 198.18.2.0/24 " + " ".join(f"nexthop via 198.18.1{n}.2" for n in range(1, 5)))
        spine.ip("route add 198.18.1.0/24 via 198.18.11.1")
        receiver.ip("route add 198.18.1.0/24 via 198.18.2.1")
        lab.start_lldpd(sender)
        # The window of three intervals must span snmpd's cache of 3 s.
        settings = {"interval": "2s", "switches": [lab.switch_settings("leaf01"), lab.switch_settings("spine1")]}
        with receiver.call(bound, SINK, 4791), Raild(lab.host.folder, settings, lab.host) as raild:
            wait_for(lambda: len(raild.values("raild_uplink_info")) == 4, "the uplinks")
            yield sender, leaf, raild


def bound(address, port):
    channel = socket.socket(socket.AF_INET, socket.SOCK_DGRAM)
    channel.bind((address, port))
    return channel


def kernel_bytes(leaf):
    paths = (f"/sys/class/net/{port}/statistics/tx_bytes" for port in UPLINKS)
    return list(map(int, leaf.run("cat", *paths).stdout.split()))


def ratios(fabric, flows):
    """raild's ratio under steady traffic, and the one that the kernel's own counters imply."""
    sender, leaf, raild = fabric
    stop = threading.Event()
    # Unconnected, with fixed ports: the kernel hashes those the same way every time.
    channels = sender.call(lambda: [bound(SOURCE, 20_000 + flow) for flow in range(flows)])

    def send():
        for _ in range(1000):
            for channel in channels * max(1, 200 // flows):
                channel.sendto(bytes(1000), (SINK, 4791))
            if stop.wait(0.1):
                return

    before = kernel_bytes(leaf)
    thread = threading.Thread(target=send)
    thread.start()
    try:
        polls = set()

        def window_is_full():
            polls.update(raild.values("raild_target_last_success_timestamp_seconds", target="leaf01"))
            return len(polls) > 7

        wait_for(window_is_full, "a window of polls under this traffic")
        (measured,) = raild.values("raild_ecmp_imbalance_ratio", switch="leaf01", group="spines")
    finally:
        stop.set()
        thread.join()
        for channel in channels:
            channel.close()
    sent = [now - then for now, then in zip(kernel_bytes(leaf), before, strict=True)]
    assert "ecmp_imbalance" not in raild.kinds(), "the links are uneven, but nearly idle"
    return measured, max(sent) / statistics.mean(sent)


def test_a_few_flows_give_the_ratio_that_the_counters_imply(fabric):
    measured, implied = ratios(fabric, 5)
    # Five flows cannot share four links better than two on one.
    assert implied > 1.55
    assert measured == pytest.approx(implied, rel=0.03)


def test_hundreds_of_flows_give_about_one(fabric):
    measured, implied = ratios(fabric, 800)
    assert measured == pytest.approx(implied, rel=0.03)
    # The seed of the hash is random. 1.3 is five standard deviations above a fair share of 200 flows.
    assert 1 <= measured < 1.3
