"""Opens the ports at which raild is reached, and waits for the signal to stop."""

import asyncio
import contextlib
import os
import signal
import socket
import ssl
from collections.abc import Iterator

from aiohttp import web

from raild.config.settings import DEFAULT_PORT
from raild.model.errors import RaildError
from raild.sources.settings import split_address


async def listen_on(runner: web.AppRunner, listen: str, tls: ssl.SSLContext | None = None) -> str:
    """Return the host and the port at which others reach it."""
    host, port = split_address(listen, DEFAULT_PORT)
    with listening(listen):
        await web.TCPSite(runner, host or None, port, ssl_context=tls).start()
    host = socket.gethostname() if host in ("", "0.0.0.0", "::") else f"[{host}]" if ":" in host else host
    return f"{host}:{runner.addresses[0][1]}"


@contextlib.contextmanager
def listening(address: str) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        reason = os.strerror(error.errno) if error.errno and error.errno > 0 else error.strerror
        raise RaildError(f"cannot listen on {address}: {reason}; choose another address") from None


def stop_signal() -> asyncio.Event:
    """Return an event that SIGTERM and SIGINT set."""
    stop = asyncio.Event()
    for number in (signal.SIGTERM, signal.SIGINT):
        asyncio.get_running_loop().add_signal_handler(number, stop.set)
    return stop
