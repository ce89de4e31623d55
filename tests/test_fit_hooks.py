"""`raild node` and the scripts for nodes, against the daemon's real routes."""

import asyncio
import json
import shutil
import socket
import sys
from types import SimpleNamespace

import pytest
from aiohttp.test_utils import TestServer
from typer.testing import CliRunner

from raild.cli import app
from raild.model.drain import Ledger, Versioned
from raild.serve.app import application
from tests.corpus import ROOT
from tests.lab.programs import need, run
from tests.test_drain import Site

HOOKS = ROOT / "raild/act/hooks"
NHC = f'die() {{ echo "$2"; }}; HOSTNAME=$NODE_NAME; RAILD_FIT={HOOKS}/raild-fit; . {HOOKS}/raild.nhc; check_raild'


@pytest.fixture
async def site(monkeypatch):
    # A busy machine must not turn an answer into a timeout.
    monkeypatch.setattr("raild.cli.node.WAIT_SECONDS", 20)
    site = Site().pull("gpu2")
    async with TestServer(application(site.state)) as server:
        site.url = str(server.make_url("/"))
        yield site


async def ask(url, name, *command, **env):
    return await asyncio.to_thread(run, *command, env={"RAILD_URL": url, "NODE_NAME": name} | env, check=False)


async def statuses(url, name):
    """Those of the command, the plugin, the prolog and the NHC check."""
    need("curl", "bash")
    own = await asyncio.to_thread(CliRunner().invoke, app, ["node", name, "--url", url])
    assert own.stdout.count("\n") == 1
    hooks = ([HOOKS / "raild-fit"], [HOOKS / "raild-prolog"], ["bash", "-c", NHC])
    return own.exit_code, *(done.returncode for done in await asyncio.gather(*(ask(url, name, *h) for h in hooks)))


async def test_only_an_unfit_node_fails_a_gate(site):
    assert await statuses(site.url, "gpu1.example") == (0, 0, 0, 0)
    assert await statuses(site.url, "gpu2") == (1, 1, 1, 1)
    for stranger in ("cpu1", "gpu2?x"):
        assert await statuses(site.url, stranger) == (2, 2, 0, 0)
    site.state.drains = SimpleNamespace(ledgers={"slurm": Versioned(Ledger(tripped="too many"), "1")})
    assert await statuses(site.url, "gpu2") == (1, 1, 0, 0)
    site.state.stale = True
    assert await statuses(site.url, "gpu2") == (2, 2, 0, 0)


@pytest.mark.parametrize("hangs", [False, True])
async def test_no_node_is_drained_for_a_daemon_that_does_not_answer(hangs):
    with socket.socket() as dead:
        dead.bind(("127.0.0.1", 0))
        if hangs:
            dead.listen()
        assert await statuses(f"http://127.0.0.1:{dead.getsockname()[1]}", "gpu2") == (2, 2, 0, 0)


async def test_script_needs_no_curl(site, tmp_path):
    for program in need("bash", "timeout"):
        (tmp_path / str(program).rpartition("/")[2]).symlink_to(shutil.which(program))
    done = await ask(site.url, "gpu2", HOOKS / "raild-fit", PATH=str(tmp_path))
    assert (done.returncode, done.stdout) == (1, f"link_down: {site.finding.summary} (gpu2: unfit)\n")


def test_plugin_sets_no_condition_before_its_first_run():
    plugin = json.loads((HOOKS / "node-problem-detector.json").read_text())
    assert plugin["pluginConfig"]["skip_initial_status"]
    assert [rule["condition"] for rule in plugin["rules"]] == [condition["type"] for condition in plugin["conditions"]]


def test_command_imports_little_so_that_it_answers_within_a_second():
    done = run(sys.executable, "-X", "importtime", "-m", "raild", "node", "gpu1", "--url", "ftp://", check=False)
    imported = {line.rpartition("|")[2].strip() for line in done.stderr.splitlines()}
    assert (done.returncode, "raild.cli.client" in imported) == (2, True)
    assert not imported & {"numpy", "rich", "aiohttp", "asyncssh", "raild.model.fabric"}
