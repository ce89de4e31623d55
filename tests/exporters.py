"""The rig's nodes as their exporters would show them, through the real discovery and sweep."""

from dataclasses import replace

from raild.formats.hosts import exposition
from raild.model import signals
from raild.model.events import Configured, Discovered, Failed, Polled
from raild.model.inventory import Declarations, Subnet
from raild.model.observation import Key, Observation, Target, switch_port
from raild.model.subnet import End, Member, SubnetReport, Survey, Wire
from raild.sources.exporters import series
from raild.sources.exporters.source import ExportedNode, Scraped
from tests.rig import GIGABIT, INTERVAL, JOBS, TICKS, Rig

SUBNET = Target("ib", "infiniband", "subnet")


def line(name, value=1, **labels):
    pairs = ",".join(f'{label}="{text}"' for label, text in labels.items())
    return f"{name}{{{pairs}}} {float(value)!r}\n"


def pci_line(address, kind, vendor, parent="*:*:*.*"):
    names = ("segment", "bus", "device", "function")
    own, above = (zip(names, text.replace(".", ":").split(":"), strict=True) for text in (address, parent))
    labels = dict(own) | {f"parent_{name}": part for name, part in above}
    return line("node_pcidevice_info", class_id=kind, vendor_id=vendor, **labels)


class Page(ExportedNode):
    """A node whose exporters show the text that it is given."""

    def __init__(self, text="", name="gpu1", source="exporters", interfaces=None):
        super().__init__(name, source, interfaces or {})
        self.text, self.time = text, 1.0

    async def scrape(self, *, whole):
        names = f"{series.SWEPT}|{series.SUCCESS}" + (f"|{series.DISCOVERED}|{series.PCI_INFO}" if whole else "")
        return Scraped(exposition.parse(self.text, names), {series.NODE: self.time})


def now(coroutine):
    try:
        coroutine.send(None)
    except StopIteration as end:
        return end.value
    raise AssertionError("it waited")


class ExportedRig(Rig):
    """`gives` has words of: node, netclass, rdma, pci. With `described`, the fabric is InfiniBand, and that function
    gives the second part of the description of a GPU's adapter. Each node is scraped at its own moment."""

    alert_ticks = TICKS // 2

    def __init__(self, gives, scrape_seconds=0, described=None, **options):
        self.gives, self.scrape_seconds, self.described = gives.split(), scrape_seconds, described
        self.source = "prometheus" if scrape_seconds else "exporters"
        self.pages, self.hidden = {}, False
        super().__init__(**options)

    def hca(self, gpu, wire=0):
        return f"mlx5_{gpu}" if self.described else super().hca(gpu, wire)

    def target(self, name):
        return Target(name, self.source, "node") if name in self.nodes else super().target(name)

    def configure(self, **options):
        if not self.described:
            return super().configure(**options)
        self.polled = [*self.nodes, "ib"]
        declared = Declarations((), tuple(self.nodes), subnets=(Subnet("ib"),), **self.declared)
        return self.engine.apply(Configured(declared, (*map(self.target, self.nodes), SUBNET, JOBS), INTERVAL))

    def load(self, gigabits):
        for node in self.nodes:
            for end in self.ports[node]:
                self.send(end, gigabits)
                self.send(self.peer[end], gigabits)
        return self

    def _page(self, node):
        text = ""
        for number, end in enumerate(self.ports[node]):
            gpu, function = map(int, end.nic_port[3:].split("f"))
            up, port, bus = self.up(end), {"device": end.name, "port": 1}, 16 * (gpu + 1)
            sent, got = (self.counts[end, s] // 4 for s in (signals.TRANSMIT_BYTES, signals.RECEIVE_BYTES))
            address, speed = f"0000:{bus + 3:02x}:00.{function}", self.speed(end) if up else 10
            if "node" in self.gives:
                text += line(series.STATE, 4 if up else 1, **port)
                text += line("node_infiniband_rate_bytes_per_second", speed * GIGABIT, **port)
                text += line("node_infiniband_port_data_transmitted_bytes_total", 4 * sent, **port)
                text += line("node_infiniband_port_data_received_bytes_total", 4 * got, **port)
            if "netclass" in self.gives and not self.described:
                mac = f"02:00:00:00:{self.nodes.index(node):02x}:{number + 1:02x}"
                text += line(series.NETWORK_INFO, device=end.nic_port, address=mac, operstate="up" if up else "down")
                text += line(series.SPEED, speed * GIGABIT if up else -125000, device=end.nic_port)
            if "rdma" in self.gives:
                layer, state = "InfiniBand" if self.described else "Ethernet", "ACTIVE" if up else "DOWN"
                labels = {"netdev": end.nic_port, "link_speed": f"{speed} Gb/sec (4X NDR)", "pci_addr": address}
                text += line(series.PORT_INFO, **port, **labels, link_layer=layer, state=state)
                text += line("rdma_port_xmit_data_total", sent, **port) + line("rdma_port_rcv_data_total", got, **port)
            if "pci" in self.gives:
                root, switch = f"0000:{bus:02x}:01.0", f"0000:{bus + 1:02x}:00.0"
                text += pci_line(root, "0x060400", "0x8086") + pci_line(switch, "0x060400", "0x1000", root)
                text += pci_line(address, "0x020000", "0x15b3", switch)
                text += pci_line(f"0000:{bus + 4:02x}:00.0", "0x030200", "0x10de", switch)
        return text

    def between_polls(self):
        """Prometheus scrapes between raild's polls."""
        for position, node in enumerate(self.nodes if self.scrape_seconds else ()):
            page, phase = self._source(node), self.scrape_seconds * position / len(self.nodes)
            if (self.now + phase) // self.scrape_seconds != (page.time + phase) // self.scrape_seconds or not page.text:
                page.text, page.time, page.off = self._page(node), self.now, node in self.off

    def _source(self, node):
        if node not in self.pages:
            page = self.pages[node] = Page(self._page(node), node, self.source)
            page.off = False
        return self.pages[node]

    def _poll(self, name):
        if name == "ib":
            return self._survey()
        if name not in self.nodes:
            return super()._poll(name)
        page = self._source(name)
        if not self.scrape_seconds:
            page.text, page.time, page.off = self._page(name), self.now, name in self.off
        if self.hidden or page.off:
            return self.engine.apply(Failed(page.target, self.now, "no", pending=self.hidden, hidden=self.hidden))
        page.last_inventory = self.engine.plan.memory.inventories.get(name)
        if (not page._inventory or self.now % (3 * INTERVAL) <= INTERVAL) and (found := now(page.discover())):
            self.engine.apply(Discovered(found))
        return self.engine.apply(Polled(replace(now(page.sweep()), received=self.now)))

    def _survey(self):
        guids = {key: f"{n + 1:016x}" for n, key in enumerate([*self.ports, *self.peer])}
        members, wires, states = {}, [], []

        def place(end):
            if end.device not in self.nodes:
                return End(guids[end.device], int(end.name[3:]))
            members[guids[end]] = Member(guids[end], False, f"{end.device} {self.described(int(end.nic_port[3]))}")
            return End(guids[end], 1)

        for switch in (name for name in self.ports if name not in self.nodes and name not in self.off):
            members[guid] = Member(guid := guids[switch], True, switch, port_count=len(self.ports[switch]))
            for end in filter(self.up, self.ports[switch]):
                if self.peer[end].device in self.nodes or end < self.peer[end]:
                    wires.append(Wire(place(end), place(self.peer[end]), 400 * 10**9))
            values = {Key(switch_port(guid, end.name[3:]), signals.UP): self.up(end) for end in self.ports[switch]}
            target = Target(guid, "infiniband", "switch")
            states.append(Observation.of(target, tuple(values), list(values.values()), self.now, self.now))
        self.engine.apply(Polled(SubnetReport(SUBNET, self.now, tuple(states), Survey("ib", members, tuple(wires)))))
        self.engine.apply(Polled(SubnetReport(SUBNET, self.now, unread={})))
