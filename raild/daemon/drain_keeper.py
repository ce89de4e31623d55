"""Follows the ledgers of `raild drain`, for history and for the breaker's alert. It changes no scheduler."""

import asyncio
import contextlib
import secrets
from collections.abc import Callable, Mapping
from pathlib import Path

from raild.config.main import Config
from raild.formats import drain_ledger
from raild.model.drain import KUBERNETES, SLURM, Deed, Ledger, Versioned
from raild.model.errors import RaildError
from raild.sources.kubernetes import ledger
from raild.store.drain_store import DrainStore

# Most sites have no such ConfigMap, so one that cannot be read is asked for only once in this many intervals.
RETRY_INTERVALS = 6


class DrainKeeper:
    def __init__(self, state_dir: Path, config: Callable[[], Config], oldest: Callable[[], float]) -> None:
        self._store, self._config, self._oldest = DrainStore(state_dir), config, oldest
        self.ledgers: Mapping[str, Versioned] = {}
        self.problems: Mapping[str, str] = dict.fromkeys((SLURM, KUBERNETES), "the daemon is starting")

    @property
    def config_map(self) -> str:
        settings = getattr(self._config().settings.jobs, KUBERNETES, None)
        return str(settings.drain_ledger) if settings else ledger.DEFAULT

    async def between(self, start: float, end: float) -> list[tuple[str, Deed]]:
        return await asyncio.to_thread(self._store.between, start, end)

    async def swap(self, version: str, text: str) -> str | None:
        """Replace Slurm's ledger and return its new version, unless it has changed. Requests come one at a time."""
        if SLURM in self.problems:
            raise RaildError(self.problems[SLURM])
        if version != self.ledgers[SLURM].version:
            return None
        await self._keep(SLURM, new := Versioned(drain_ledger.load(text), secrets.token_hex(8)))
        return new.version

    async def follow_forever(self) -> None:
        while SLURM in self.problems:
            try:
                self.ledgers = {SLURM: Versioned(Ledger(), "new")} | await asyncio.to_thread(self._store.ledgers)
                self.problems = {KUBERNETES: "the daemon has not yet read it"}
            except RaildError as error:
                self.problems = dict.fromkeys((SLURM, KUBERNETES), str(error))
                await asyncio.sleep(self._config().settings.interval)
        while True:
            try:
                await self._read_kubernetes()
                self.problems = {}
            except RaildError as error:
                self.problems = {KUBERNETES: str(error)}
            await asyncio.sleep(self._config().settings.interval * (RETRY_INTERVALS if self.problems else 1))

    async def _read_kubernetes(self) -> None:
        if not (settings := getattr(self._config().settings.jobs, KUBERNETES, None)):
            self.ledgers = {SLURM: self.ledgers[SLURM]}
            raise RaildError("the daemon's configuration has no jobs.kubernetes section")
        async with contextlib.aclosing(await asyncio.to_thread(settings.client)) as client:
            found = await ledger.read(client, settings.drain_ledger)
        if found != self.ledgers.get(KUBERNETES):
            await self._keep(KUBERNETES, found)

    async def _keep(self, scheduler: str, new: Versioned) -> None:
        await asyncio.to_thread(self._store.save, scheduler, new, self._oldest())
        self.ledgers = {**self.ledgers, scheduler: new}
