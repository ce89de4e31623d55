"""Made-up GPUs, printed in the shapes that real nvidia-smi has, and a rig whose nodes have them."""

from dataclasses import dataclass, field, replace

from raild.model.events import Discovered, Polled
from raild.model.nvlink import SWEEPS_PER_READING
from raild.sources.node import nvlink
from raild.sources.node.report import Report
from tests.rig import INTERVAL, TICKS, Rig

ZEROS, RACK = "00000000-0000-0000-0000-000000000000", "0a1b2c3d-1111-2222-3333-444455556666"


@dataclass
class Gpu:
    model: str
    links: int
    speed: str
    # State, status, clique and cluster.
    fabric: tuple = ("N/A",) * 4
    down: set = field(default_factory=set)
    mig: bool = False
    lost: bool = False
    # By link, then by nvidia-smi's name.
    errors: dict = field(default_factory=dict)


MODELS = {
    "a100": Gpu("NVIDIA A100-SXM4-80GB", 12, "25"),
    "a100-pcie": Gpu("NVIDIA A100 80GB PCIe", 12, "25"),
    "l40s": Gpu("NVIDIA L40S", 0, ""),
    "h100": Gpu("NVIDIA H100 80GB HBM3", 18, "26.562", ("Completed", "Success", 0, ZEROS)),
    "h100-nvl": Gpu("NVIDIA H100 NVL", 18, "26.562", down={0, 1, 6, 7, 12, 13}),
    "b200": Gpu("NVIDIA B200", 18, "53.125", ("Completed", "Success", 0, ZEROS)),
    "gb200": Gpu("NVIDIA GB200", 18, "53.125", ("Completed", "Success", 32766, RACK)),
}
STARTING = ("In Progress", "N/A", "N/A", "N/A")
_OLD = ("Replay Errors", "Recovery Errors", "CRC Errors")
_NEW = ("Rx Errors", "Rx remote Errors", "Link recovery failed events", "Total link recovery events", "Symbol Errors")


def gpus_of(model, number=4):
    return [replace(MODELS[model], down=set(MODELS[model].down), errors={}) for _ in range(number)]


def printed(gpus):
    """What -q, nvlink -s and nvlink -e print. None in place of a GPU is one that the node booted without."""
    query, status, errors = ["", "Attached GPUs : 8"], [], []
    for index, (slot, gpu) in enumerate((slot, gpu) for slot, gpu in enumerate(gpus) if gpu):
        address = f"0000:{0x10 * (slot + 1) + 3:02X}:00.0"
        if gpu.lost:
            for lines in (query, status, errors):
                lines.append(f"Unable to determine the device handle for GPU{index}: {address}: Unknown Error")
            continue
        query += [f"GPU 0000{address}", f"    Product Name   : {gpu.model}", "    MIG Mode"]
        query += [f"        Current    : {'Enabled' if gpu.mig else 'Disabled'}", f"    GPU UUID   : GPU-{slot}"]
        query += ["    ECC Mode", "        Current    : Enabled", "    Fabric"]
        names = ("State", "Status", "CliqueId", "ClusterUUID")
        query += [f"        {name:<34}: {value}" for name, value in zip(names, gpu.fabric, strict=True)]
        query += ["        Health", "            Bandwidth   : N/A", "    Processes   : None", ""]
        for lines in (status, errors):
            lines.append(f"GPU {index}: {gpu.model} (UUID: GPU-{slot})")
        if gpu.links and (gpu.mig or len(gpu.down) >= gpu.links):
            status.append("NVML: Unable to retrieve NVLink information as all links are inActive")
            continue
        for link in range(gpu.links):
            status.append(f"\t Link {link}: {'<inactive>' if link in gpu.down else gpu.speed + ' GB/s'}")
            new = {"FEC Errors - 0": 10**10, "Raw Errors Lane 0": 82, "Symbol BER": "15e-255"} | dict.fromkeys(_NEW, 0)
            counts = (new if "B200" in gpu.model else dict.fromkeys(_OLD, 0)) | gpu.errors.get(link, {})
            errors += [f"\t Link {link}: {name}: {n}" for name, n in counts.items() if link not in gpu.down] + [""]
    return ["\n".join(lines) + "\n" for lines in (query, status, errors)]


class NvlinkRig(Rig):
    """`cards` has each node's GPUs. Nodes are read at different moments."""

    alert_ticks = TICKS

    def __init__(self, *models):
        super().__init__(nodes=len(models), spines=0, polled=("gpu",))
        self.cards = dict(zip(self.nodes, map(gpus_of, models), strict=True))
        self.booted, self.hung = {}, set()
        self.learning = False

    def readings(self, number):
        return self.run(number * SWEEPS_PER_READING)

    def _poll(self, name):
        if name not in self.engine.saved().memory.inventories:
            self.engine.apply(Discovered(self.inventory(name)))
        super()._poll(name)
        if name not in self.silent and int(self.now / INTERVAL) % SWEEPS_PER_READING == self.nodes.index(name):
            texts = ["@! nvidia-smi failed with status 137"] if name in self.hung else printed(self.cards[name])
            uptime = self.now - self.booted.get(name, -1e6)
            parts = zip(("nvlink_query", "nvlink_status", "nvlink_errors"), texts, strict=False)
            report = Report("".join(f"@@ {part} {uptime} \n{text}\n" for part, text in [*parts, ("end", "")]))
            self.engine.apply(Polled(replace(nvlink.read(self.target(name), report), received=self.now)))

    def take(self, links, nodes=("gpu1",), gpus=range(4)):
        for node in nodes:
            for gpu in gpus:
                self.cards[node][gpu].down = set(links)
        return self


def rack_with_a_fault():
    return NvlinkRig("gb200", "gb200").take({4}, gpus=[1]).readings(3)
