"""Serves the page and the API on the moment at which a replay ended."""

import tempfile
from collections.abc import Callable
from pathlib import Path

from raild.api.state import AppState
from raild.config.web_config import WebConfig
from raild.daemon.auth import AuthMiddleware
from raild.daemon.listening import listen_on, stop_signal
from raild.formats.wording import timestamp
from raild.recorder.replay import Replay
from raild.serve.app import application
from raild.store.archive import StoredArchive


class _StillSite(AppState):
    """Time stands still here, so the report never goes stale."""

    age_seconds = 0.0


async def show_replay(played: Replay, address: str, announce: Callable[[str], None]) -> None:
    assert played.report
    stop = stop_signal()
    site = _StillSite(played.report, notice=f"This is a replay, as of {timestamp(played.report.unix_time)}.")
    runner = AuthMiddleware(application(site), WebConfig()).runner
    with tempfile.TemporaryDirectory(prefix="raild-replay-") as empty:
        site.archive = archive = StoredArchive(Path(empty, "raild.db"), played.history)
        # The daemon watched before the recording began, but what it saw then is not in it.
        archive.oldest = played.began
        await runner.setup()
        try:
            site.url = f"http://{await listen_on(runner, address)}"
            announce(site.url)
            await stop.wait()
        finally:
            await runner.cleanup()
