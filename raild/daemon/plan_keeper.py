"""Follows NetBox. Only a whole answer changes the plan, and the last one outlasts a restart."""

import asyncio
import logging
import math
import time
from collections.abc import Awaitable, Callable
from functools import partial
from pathlib import Path

from raild.api.state import AppState
from raild.config.main import Config
from raild.config.netbox import describe, with_plan
from raild.daemon.saving import noting
from raild.formats.wording import count
from raild.model.errors import RaildError, SourceError
from raild.sources import netbox, surprises
from raild.sources.files import in_thread
from raild.sources.netbox import NetboxSettings
from raild.store import plan_file
from raild.store.plan_file import StoredPlan

log = logging.getLogger("raild")

# After a failure NetBox is asked again this soon, so that one lost request does not last until its alert.
RETRY_SECONDS = 60.0
# A disk that hangs holds up the following of NetBox for this long.
SAVE_SECONDS = 10.0


class PlanKeeper:
    """The start never waits for NetBox, since links must be watched whether or not there is a plan."""

    def __init__(self, folder: Path, site: Callable[[], AppState], in_force: Callable[[], Config]) -> None:
        self._folder, self._site, self._in_force = folder, site, in_force
        self._last = self._saved = plan_file.load(folder)
        self._problem = ""
        self._problems: dict[str, str] = {}

    def add_to(self, config: Config) -> Config:
        return with_plan(config, last.plan) if config.settings.netbox and (last := self._last) else config

    async def follow_forever(self, renew: Callable[[], Awaitable[None]]) -> None:
        asked, due = None, -math.inf
        while True:
            settings = self._in_force().settings.netbox
            self._publish()
            if settings and (settings != asked or time.monotonic() >= due):
                await self._refresh(settings, renew)
                wait = min(settings.interval, RETRY_SECONDS) if self._problem else settings.interval
                asked, due = settings, time.monotonic() + wait
                await self._save()
                self._publish()
            await asyncio.sleep(min(self._in_force().settings.interval, settings.interval if settings else math.inf))

    async def _refresh(self, settings: NetboxSettings, renew: Callable[[], Awaitable[None]]) -> None:
        before = self._last
        try:
            new = StoredPlan(settings.question, await netbox.read(settings))
            self._refuse_half(before, new)
            if new != before:
                self._last = new
                await renew()
                cables, mounts = count(len(new.plan.cables), "cable"), count(len(new.plan.mounts), "device")
                log.info("; ".join((f"NetBox gives {cables}, and the racks of {mounts}", *new.plan.notes)))
        except Exception as error:
            problem = str(error) if isinstance(error, RaildError) else surprises.explain("NetBox's plan", error)
            if problem != self._problem:
                log.warning("the plan stays as it is: %s", problem)
            self._last, self._problem = before, problem
        else:
            self._problem = ""

    def _refuse_half(self, before: StoredPlan | None, new: StoredPlan) -> None:
        """A token that may no longer view the interfaces of these devices gets an empty list, and no error."""
        if before and before.question == new.question and before.plan.cables and not new.plan.cables:
            advice = f"if that is right, delete {self._folder / plan_file.NAME} and restart raild"
            raise SourceError("; ".join(("NetBox no longer lists any cable", *new.plan.notes, advice)))

    async def _save(self) -> None:
        if (last := self._last) and last != self._saved:
            with noting(self._problems, "NetBox's plan", "a restart would start from an older plan"):
                saving = asyncio.wrap_future(in_thread(partial(plan_file.save, self._folder, last)))
                if not (await asyncio.wait([saving], timeout=SAVE_SECONDS))[0]:
                    raise RaildError(f"cannot write {self._folder / plan_file.NAME}: the disk does not answer")
                saving.result()
                self._saved = last

    def _publish(self) -> None:
        problem = self._problem or self._problems.get("saving", "")
        wanted = self._in_force().settings.netbox
        self._site().netbox = describe(self._last.plan if self._last else None, problem) if wanted else None
