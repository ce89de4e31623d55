"""Makes a reload all or nothing: it does what it can beforehand, and undoes the rest."""

import asyncio
from collections.abc import Awaitable, Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from functools import partial
from typing import Protocol

from raild.config import main as configuration
from raild.config.main import Config, explained
from raild.config.targets import TargetSpec, targets_of
from raild.model.errors import ConfigError
from raild.model.observation import Target
from raild.sources.files import in_thread

# A file on a mount that hangs must not put an end to reloads.
READ_SECONDS = 60.0


Targets = Mapping[TargetSpec, Target]


class Supplement(Protocol):
    """It adds to the configuration what another system knows, and follows that system's changes."""

    def add_to(self, config: Config) -> Config:
        """Add the last good answer. This may block: it runs before the start, or in a thread."""

    async def follow_forever(self, renew: Callable[[], Awaitable[None]]) -> None:
        """`renew` has `add_to` called again and puts the result in force, or else raises a RaildError."""


class Reloader:
    def __init__(
        self,
        written: Config,
        supplements: Sequence[Supplement],
        known: Callable[[], Targets],
        adopt: Callable[[Config, Targets], Awaitable[None]],
    ) -> None:
        """`written` is the file as it was loaded, and `known` gives the targets that are in force."""
        self._written, self._supplements, self._known, self._adopt = written, supplements, known, adopt
        self._turn = asyncio.Lock()

    def complete(self, config: Config) -> tuple[Config, Targets]:
        for supplement in self._supplements:
            config = supplement.add_to(config)
        return config, targets_of(config, self._known())

    @property
    def loops(self) -> dict[str, Callable[[], Awaitable[None]]]:
        return {
            f"the following of {type(s).__name__}": partial(s.follow_forever, self.renew) for s in self._supplements
        }

    async def renew(self, *, reread: bool = False) -> None:
        """Without `reread` the file stays as it was loaded, since an edit takes effect only when a reload asks."""
        async with self._turn:
            with explained(self._written.path):
                written, new, targets = await self._prepare(self._written, reread)
                await self._adopt(new, targets)
            self._written = written

    async def _prepare(self, old: Config, reread: bool) -> tuple[Config, Config, Targets]:
        def read() -> tuple[Config, Config, Targets]:
            written = configuration.load(old.path) if reread else old
            _check_change(old, written)
            return written, *self.complete(written)

        try:
            return await asyncio.wait_for(asyncio.wrap_future(in_thread(read)), READ_SECONDS)
        except TimeoutError:
            raise ConfigError(f"{old.path}: it or a file that it names gave no answer in {READ_SECONDS:g} s") from None


def _check_change(old: Config, new: Config) -> None:
    for key, value in new.settings.fixed.items():
        if value != old.settings.fixed[key]:
            raise ConfigError(f"{old.path}: {key}: a change to this needs a restart")
    # A file that is caught empty while it is rewritten would retire the whole map.
    if new.settings.is_empty and not old.settings.is_empty:
        raise ConfigError(f"{old.path}: it names nothing to watch; to stop watching, stop raild")


@contextmanager
def undone_on_error(*owners: object) -> Iterator[None]:
    """Put back their attributes. So a change of configuration must replace what they hold, and not alter it."""
    before = [dict(vars(owner)) for owner in owners]
    try:
        yield
    except BaseException:
        for owner, attributes in zip(owners, before, strict=True):
            vars(owner).update(attributes)
        raise
