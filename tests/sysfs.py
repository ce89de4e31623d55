"""Builds a node's sysfs tree and stand-ins for its tools, for the real node script to read."""

import os
import shlex


class Tree:
    def __init__(self, folder):
        self.root, self.bin = folder / "sys", folder / "bin"
        self.root.mkdir(parents=True, exist_ok=True)
        self.bin.mkdir(exist_ok=True)

    def write(self, relative, value):
        path = self.root / relative
        path.parent.mkdir(parents=True, exist_ok=True)
        # A reader never sees half a value, as on a real sysfs.
        path.with_suffix(".new").write_text(f"{value}\n")
        path.with_suffix(".new").replace(path)

    def link(self, relative, target):
        (self.root / relative).parent.mkdir(parents=True, exist_ok=True)
        (self.root / relative).symlink_to(self.root / target)

    def pci(self, switch, slot, kind, vendor, function=0):
        """A device behind one of the node's PCI switches."""
        bus = 0x10 * (switch + 1)
        address = f"0000:{bus + 3 + slot:02x}:00.{function}"
        bridges = f"pci0000:{bus:02x}/0000:{bus:02x}:01.0/0000:{bus + 1:02x}:00.0/0000:{bus + 2:02x}:0{slot}.0"
        path = f"devices/{bridges}/{address}"
        for name, value in {"class": kind, "vendor": vendor, "numa_node": switch // 4}.items():
            self.write(f"{path}/{name}", value)
        self.link(f"bus/pci/devices/{address}", path)
        return path

    def gpu(self, index):
        self.pci(index, 0, "0x030200", "0x10de")

    def hca(self, name, netdev, switch=None, *, function=0, gigabits=400, files=None):
        base = f"class/infiniband/{name}"
        port = {"state": "4: ACTIVE", "rate": f"{gigabits} Gb/sec (4X NDR)", "link_layer": "Ethernet"}
        for file, value in (port | {"gid_attrs/ndevs/0": netdev} | (files or {})).items():
            self.write(f"{base}/ports/1/{file}", value)
        if switch is not None:
            self.link(f"{base}/device", self.pci(switch, 1, "0x020000", "0x15b3", function))

    def net(self, name, **files):
        for file, value in ({"operstate": "up", "speed": 200_000} | files).items():
            self.write(f"class/net/{name}/{file.replace('__', '/')}", value)

    def script(self, name, body):
        (self.bin / name).write_text(f"#!/bin/sh\n{body}\n")
        os.chmod(self.bin / name, 0o755)

    def tool(self, name, output):
        self.script(name, f"printf %s {shlex.quote(output)}")
