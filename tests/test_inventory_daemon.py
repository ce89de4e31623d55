"""The daemon follows a file_sd file that lists a simulated fabric."""

import json

import pytest

from raild.api.documents import status
from raild.cli import status as status_command
from raild.config import inventory
from raild.engine.engine import Engine
from raild.model.errors import RaildError
from raild.model.events import Configured
from raild.model.inventory import Declarations
from raild.serve.metrics import of_daemon
from raild.sim.hardware import Shape
from raild.sim.servers import Servers
from raild.sim.staging import Stage
from raild.sources import inventories
from tests.rig import Rig
from tests.watching import eventually, until, watching

INTERVAL = 0.2


class Site:
    def __init__(self, folder, stage, servers):
        self.folder, self.stage, self.servers = folder, stage, servers
        self.nodes, self.switches = list(stage.cluster.nodes), list(stage.cluster.switches)
        self.written = servers.targets | {"interval": INTERVAL, "jobs": {"file": "own-jobs.yml"}}
        (folder / "own-jobs.yml").write_text("[]")
        self.settings = self.written | {key: [self._group(key)] for key in ("switches", "nodes")}
        self.list()

    def _group(self, key):
        login = {k: v for k, v in self.servers.targets[key][0].items() if k not in ("names", "address")}
        login |= {"snmp": login["snmp"] | {"port": None}} if key == "switches" else {}
        files = {"files": "sd.json", "labels": {"kind": key}}
        return login | {"names_from": {"file_sd": files, "interval": "50ms", "retire_after": "100ms"}}

    def list(self, *without):
        kinds = {"switches": self.switches, "nodes": self.nodes}
        groups = [{"targets": [n for n in own if n not in without], "labels": {"kind": k}} for k, own in kinds.items()]
        (self.folder / "sd.new").write_text(json.dumps(groups))
        (self.folder / "sd.new").replace(self.folder / "sd.json")

    def strike(self):
        self.servers.catch_up()
        return self.stage.strike()


@pytest.fixture
async def site(tmp_path, monkeypatch):
    stage = Stage("leaf-down", Shape(units=1, gpus=2), INTERVAL)
    servers = Servers(stage.cluster, tmp_path)
    async with servers.running():
        # Each simulated device has a port of its own, which no inventory can give.
        ports = {g["names"]: g["address"] for g in servers.targets["nodes"]}
        ports |= {g["names"]: f"{g['address']}:{g['snmp']['port']}" for g in servers.targets["switches"]}
        monkeypatch.setattr(inventory, "_address", lambda _, entry: ports[entry.name])
        monkeypatch.setattr(inventories, "SETTLE_SECONDS", 0)
        yield Site(tmp_path, stage, servers)


def polled(report):
    return {target.name for target in report.snapshot.targets if target.kind != "jobs"}


def kinds(report):
    return [finding.kind for finding in report.findings]


def up(daemon):
    return [value for family, _, value in of_daemon(daemon.site) if "inventory_up" in family.name]


async def evaluations(daemon, number=3):
    for _ in range(number):
        await daemon.site.changed.wait()
    return daemon.site.report


async def test_dead_leaf_outlasts_its_inventory(site):
    everyone, last = {*site.nodes, *site.switches}, site.nodes[-1]
    site.list(last)
    async with watching(site.folder, site.settings) as daemon:
        assert polled(daemon.site.report) == everyone - {last}
        site.list()
        await until(daemon, lambda r: polled(r) == everyone and all(s.up for s in r.snapshot.targets.values()))

        site.list(*site.nodes[1:])
        await eventually(lambda: up(daemon) == [True, False])
        assert polled(await evaluations(daemon)) == everyone
        assert "lacks 3 of its 4 devices" in status(daemon.site)["troubles"][0]

        (site.folder / "own-jobs.yml").write_text(f"- {{job_id: 1, nodes: {last}}}")
        await until(daemon, lambda report: report.snapshot.placement.jobs)
        site.list(last)
        await eventually(lambda: up(daemon) == [True, True])
        assert last in polled(await evaluations(daemon))
        (site.folder / "own-jobs.yml").write_text("[]")
        await until(daemon, lambda report: last not in polled(report))

        # It leaves the list before raild has any finding.
        leaf = site.strike().places[0]["switch"]
        site.list(last, leaf)
        (finding,) = (await until(daemon, lambda report: kinds(report) == ["leaf_down"])).findings
        assert leaf in polled(await evaluations(daemon))
        assert status(daemon.site)["inventories"][0]["unlisted"] == [leaf]

    (site.folder / "sd.json").write_text('[{"targets": ["')
    async with watching(site.folder, site.settings, wait=False) as daemon:
        report = await until(daemon, lambda report: report.ready and up(daemon) == [False, False])
        assert (polled(report), [f.id for f in report.findings]) == (everyone - {last}, [finding.id])
        assert [own["unlisted"] for own in daemon.site.inventories] == [[], []]

        site.list(last, leaf)
        await eventually(lambda: up(daemon) == [True, True])
        async with daemon._desk.turn:
            with pytest.raises(RaildError, match="forgets only what is gone"):
                await daemon._desk.forget(site.nodes[0])
            assert (await daemon._desk.forget(leaf))["retired"] == [leaf]
        await until(daemon, lambda report: leaf not in polled(report))


async def test_move_to_an_inventory_that_is_down(site, monkeypatch, caplog):
    everyone = {*site.nodes, *site.switches}
    (site.folder / "sd.json").unlink()
    async with watching(site.folder, site.written) as daemon:
        leaf = site.strike().places[0]["switch"]
        (finding,) = (await until(daemon, lambda report: kinds(report) == ["leaf_down"])).findings
        path = site.folder / "raild.yml"
        path.write_text(json.dumps(json.loads(path.read_text()) | site.settings))
        daemon.request_reload()
        await eventually(lambda: not daemon.site.reload_ok)
        assert "raild would stop polling" in caplog.text

    async with watching(site.folder, site.settings, wait=False) as daemon:
        report = await evaluations(daemon)
        assert (polled(report), set(daemon._engine.plan.memory.inventories)) == (set(), everyone)
        assert [(f.id, f.held) for f in report.findings] == [(finding.id, True)]
        calm = status(daemon.site) | {"findings": []}
        monkeypatch.setattr(status_command, "ask", lambda *_: calm)
        with pytest.raises(RaildError, match="gives no device"):
            status_command.status()

        site.list(leaf)
        await until(daemon, lambda report: polled(report) == everyone - {leaf})
        assert finding.id in [f.id for f in (await evaluations(daemon)).findings]
        assert leaf in daemon._engine.plan.memory.inventories


async def test_new_filter_has_the_guards_of_the_old(site):
    def refilter(pattern, retire_after):
        settings = json.loads((path := site.folder / "raild.yml").read_text())
        settings["nodes"][0]["names_from"] |= {"retire_after": retire_after}
        settings["nodes"][0]["names_from"]["file_sd"]["labels"] = {"kind": pattern}
        path.write_text(json.dumps(settings))
        daemon.request_reload()

    def mapped():
        return set(site.nodes) & daemon._engine.plan.memory.inventories.keys()

    async with watching(site.folder, site.settings) as daemon:
        site.list(*site.nodes[1:])
        refilter("node.", "1ms")
        await until(daemon, lambda report: site.nodes[1] not in polled(report))
        await evaluations(daemon, 2)
        assert (mapped(), up(daemon)) == (set(site.nodes), [True, False])

        refilter("node.", "1h")
        await eventually(lambda: daemon._config.as_written.nodes[0].names_from.retire_after > 1)
        site.list(site.nodes[-1])
        await eventually(lambda: up(daemon) == [True, True])
        await evaluations(daemon, 2)
        assert mapped() == set(site.nodes)
        refilter("node.", "1ms")
        await eventually(lambda: mapped() == set(site.nodes[:-1]))


@pytest.mark.parametrize(("silent", "kind"), [(("gpu2",), "target_unreachable"), (("",), "monitor_blind")])
def test_silence_is_held_while_its_device_is_in_no_list(silent, kind):
    rig = Rig(nodes=2, gpus=2).run(2)
    rig.silent.update(name for name in rig.polled if name.startswith(silent))
    assert rig.run(6).kinds == [kind]
    rig.engine = Engine(rig.engine.saved())
    for declared, held in ((Declarations(("leaf1",), ("gpu1", "gpu2")), [(kind, True)]), (Declarations((), ()), [])):
        rig.engine.apply(Configured(declared, (), 10))
        assert [(found.kind, found.held) for found in rig.evaluate().report.findings] == held
