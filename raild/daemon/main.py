"""Runs the daemon as a process of its own, until a signal stops it."""

import asyncio
import gc
import signal
import sys

from raild.api.state import AppState
from raild.collect import process
from raild.config.main import Config
from raild.daemon.daemon import Daemon
from raild.daemon.listening import stop_signal
from raild.store.state import StateFile


async def serve(config: Config) -> None:
    stop = stop_signal()
    # Beside an evaluation, the event loop waits this long for its turn after each system call.
    sys.setswitchinterval(0.0002)
    process.tune_memory()
    with StateFile(config.state_dir) as state:
        daemon = Daemon(config, state)
        asyncio.get_running_loop().add_signal_handler(signal.SIGHUP, daemon.request_reload)
        async with daemon.running():
            freezing = asyncio.create_task(_freeze_when_ready(daemon.site))
            await stop.wait()
            freezing.cancel()


async def _freeze_when_ready(site: AppState) -> None:
    """Most objects by then are there to stay, and each search for garbage among them would stall the event loop."""
    while not site.report.ready:
        await site.changed.wait()
    gc.freeze()
