"""The loop that takes a node's commands, under real sshd on loopback."""

import asyncio
import contextlib
import os
import signal
import subprocess

import pytest

from raild.model.errors import SourceError
from raild.sources.node.source import SCRIPT
from tests.lab.programs import need
from tests.lab.test_hung_node import FORCED, node, sweep_until_its_deadline  # noqa: F401
from tests.watching import eventually

# ruff: noqa: F811


def sessions(node):
    return node.server.output.count("Starting session")


async def discovered(node, setting=""):
    node.start(f"LogLevel VERBOSE\n{setting}")
    source = node.source()
    await source.discover()
    return source


@pytest.mark.parametrize(
    "setting",
    [
        "",
        FORCED,
        "ForceCommand /bin/bash {}/raild-node.sh",
        "ForceCommand printf 'Hello\\nthere'; echo Oh >&2; bash ${{SSH_ORIGINAL_COMMAND#sh }}",
    ],
    ids=["sent", "forced", "forced under bash", "sent to a chatty bash"],
)
async def test_one_session_takes_every_verb_holds_no_lock_and_ends_with_the_connection(node, setting):
    source = await discovered(node, setting)
    before = sessions(node)
    for count in range(3):
        node.tree.write("class/infiniband/mlx5_0/ports/1/hw_counters/np_cnp_sent", 700 + count)
        assert 700 + count in (await source.sweep()).values
    assert await source.read_health() and await source.read_nvlinks() and await source.discover()
    assert sessions(node) == before
    for folder in (".", "bus", "devices", "class", "class/net", "class/infiniband"):
        if (node.tree.root / folder).exists():
            subprocess.run([*need("flock"), "-n", node.tree.root / folder, "true"], check=True)
    await source.close()
    await eventually(lambda: not node.processes())


async def test_replaced_copy_is_run_at_once_and_one_without_the_loop_works(node):
    source = await discovered(node, FORCED)
    older = SCRIPT.replace("serve() {\n    can", "other() {\n    can").replace(" | serve:/*", "")
    (node.folder / "raild-node.sh").write_text(older.replace("part end 2", "part end 3"))
    with pytest.raises(SourceError, match="from a newer raild"):
        await source.sweep()
    await source.close()
    (node.folder / "raild-node.sh").write_text(older)
    await source.discover()
    before = sessions(node)
    assert [(await source.sweep()).valid.any() for _ in range(2)] == [True, True]
    assert sessions(node) == before + 2
    await source.close()


@pytest.mark.parametrize("setting", ["", FORCED], ids=["sent", "forced"])
async def test_words_are_checked_as_those_of_a_command(node, setting):
    source = await discovered(node, setting)
    (node.folder / "open").mkdir()
    (node.folder / "open").chmod(0o777)
    mark, shell = node.folder / "open/mark", source._shell
    for words in (f"sweep /sys; touch {mark}", f"sweep /sys $(touch {mark})", f"touch {mark}", "sweep /sys hca=*"):
        before = sessions(node)
        shell._loop.channel.write(f"touch {mark}\n".encode())
        reply = await shell.run(f"sh -s -- {words}", SCRIPT)
        assert (reply.status, reply.errors[:11], mark.exists(), sessions(node)) == (2, "raild-node:", False, before)
        await source.discover()
    await source.close()


async def test_loop_that_ends_costs_no_sweep_and_is_started_again_by_a_discovery(node):
    # The real timeout, with five minutes made short.
    node.tree.script("timeout", '[ "$1" != 300 ] || { shift; set -- 0.5 "$@"; }\nexec /usr/bin/timeout "$@"')
    source = await discovered(node)
    await eventually(lambda: not node.processes())
    assert (await source.sweep()).valid.any()
    (node.tree.bin / "timeout").unlink()
    await source.discover()
    assert source._shell._loop.idle
    # raild has not yet heard of this end when it asks.
    for process in node.processes():
        with contextlib.suppress(ProcessLookupError):
            os.kill(int(process.name), signal.SIGKILL)
    assert (await source.sweep()).valid.any()
    await source.close()


async def test_slow_reading_in_the_loop_holds_up_no_sweep(node):
    source = await discovered(node, "MaxSessions 2")
    node.tree.script("nvidia-smi", f"cat {node.fifo}")
    reading = asyncio.create_task(source.read_nvlinks())
    await eventually(node.stuck)
    assert (await source.sweep()).valid.any()
    node.mend()
    await reading
    await source.close()


async def test_loop_keeps_no_flood_in_the_memory_of_the_node_and_a_long_reply_still_arrives(node):
    source = await discovered(node)
    before, whole = sessions(node), node.folder / "open/whole"
    whole.parent.mkdir()
    whole.parent.chmod(0o777)
    node.tree.script("ip", f"yes | head -c 9M && echo >>{whole}")
    reply = await source._shell.run(f"sh -s -- discover {node.tree.root}", SCRIPT)
    assert (reply.status, len(reply.output) >> 20, sessions(node), whole.read_text()) == (0, 9, before + 1, "\n")
    await source.close()
    await eventually(lambda: not node.processes())


async def test_tool_that_outlives_the_killed_loop_still_counts(node):
    source = await discovered(node)
    node.stick_a_tool()
    loop = source._shell._loop
    await sweep_until_its_deadline(node, source)
    await eventually(loop.channel.get_returncode)
    assert source._shell._hung == {loop.ended}
    node.mend()
    await eventually(lambda: not source._shell._hung)
    await source.close()
