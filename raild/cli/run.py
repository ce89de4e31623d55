import asyncio
import logging
import signal

from raild.cli import terminal
from raild.cli.options import ConfigFile


def run(config: ConfigFile) -> None:
    """Run the daemon. SIGHUP reloads the configuration."""
    # Until the daemon takes it over, SIGHUP would end the process.
    signal.signal(signal.SIGHUP, signal.SIG_IGN)
    from raild.collect.file_budget import raise_limit
    from raild.config.main import load
    from raild.daemon.main import serve

    terminal.start_log(logging.INFO)
    raise_limit()
    asyncio.run(serve(load(config)))
