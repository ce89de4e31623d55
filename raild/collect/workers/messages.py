"""What the daemon and a worker say to each other. The daemon gives each poller a number that it never uses again."""

from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

from raild.config.targets import TargetSpec
from raild.model.events import Event
from raild.model.inventory import Inventory
from raild.model.link_health import HealthReport
from raild.model.shard import Share
from raild.model.subnet import Survey
from raild.sources.base import Source


class Start(NamedTuple):
    poller: int
    spec: TargetSpec
    delay: float


class Stop(NamedTuple):
    poller: int


class CheckLinks(NamedTuple):
    poller: int


class FollowUp(NamedTuple):
    poller: int


class Remember(NamedTuple):
    """This is what the engine remembers of the poller's node or subnet."""

    poller: int
    known: Inventory | Survey | None


class Divide(NamedTuple):
    share: Share
    # These are the names of InfiniBand switches, by GUID.
    names: Mapping[str, str]


class Ask(NamedTuple):
    poller: int
    question: int
    call: Callable[[Source], Any]


Command = Start | Stop | CheckLinks | FollowUp | Remember | Divide | Ask


class Heard(NamedTuple):
    poller: int
    # With None, the target has begun or ceased to fail.
    news: Event | HealthReport | None


class Answered(NamedTuple):
    question: int
    value: Any
    error: str = ""


class Alive(NamedTuple):
    pass
