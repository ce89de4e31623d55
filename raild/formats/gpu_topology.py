"""How far each NIC is from each GPU: by the matrix of `nvidia-smi topo -m`, or by paths in the PCI tree."""

import re
from typing import NamedTuple

from raild.model.errors import FormatError
from raild.model.inventory import Distance

_ANSI = re.compile(r"\x1b?\[[0-9;]*m")
_GPU = re.compile(r"GPU\d+")
# Drivers before 2018 wrote SOC for SYS. C2C is a GPU's link to its own CPU.
_CELLS = {**Distance.__members__, "SOC": Distance.SYS, "C2C": Distance.PHB}


class Matrix(NamedTuple):
    gpus: tuple[str, ...]
    # By hca, then in GPU order.
    distances: dict[str, tuple[int, ...]]


class PciDevice(NamedTuple):
    # Below /sys/devices: the host bridge, each bridge on the way, then the device.
    path: tuple[str, ...]
    numa_node: str


def parse_matrix(text: str) -> Matrix:
    """Refuses a partial matrix: a NIC's number in it says nothing about its name or its GPU."""
    text = _ANSI.sub("", text)
    lines = [line.split() for line in text.splitlines()]
    header = next((cells for cells in lines if cells[:1] == ["GPU0"] and "X" not in cells), None)
    if header is None:
        raise FormatError("nvidia-smi printed no topology matrix")
    columns = header[: header.index("CPU")] if "CPU" in header else header
    gpus = tuple(filter(_GPU.fullmatch, columns))
    rows = {cells[0]: cells[1:] for cells in lines if cells is not header and len(cells) > len(columns)}
    if missing := [gpu for gpu in gpus if gpu not in rows]:
        raise FormatError(f"nvidia-smi's matrix is cut short: it has no row for {missing[0]}")
    legend = dict(re.findall(r"^\s*(NIC\d+): (\S+)", text, re.MULTILINE))
    distances = {}
    for position, column in enumerate(columns[len(gpus) :], len(gpus)):
        if re.fullmatch(r"NIC\d+", column) and column not in legend:
            raise FormatError(f"nvidia-smi's matrix is cut short: no legend says which device {column} is")
        cells = (rows[gpu][position] for gpu in gpus)
        distances[legend.get(column, column)] = tuple(int(_CELLS.get(cell, Distance.SYS)) for cell in cells)
    return Matrix(gpus, distances)


def pci_distance(gpu: PciDevice, nic: PciDevice) -> int:
    """The deeper the last bridge that both sit behind, the nearer they are."""
    shared = 0
    for gpu_step, nic_step in zip(gpu.path[:-1], nic.path[:-1], strict=False):
        if gpu_step != nic_step:
            break
        shared += 1
    if shared > 1:
        return max(Distance.PXB - shared, 0)
    if shared:
        return int(Distance.PHB)
    return int(Distance.NODE if gpu.numa_node == nic.numa_node else Distance.SYS)
