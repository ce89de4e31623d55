"""What a source declares about itself: its place in the configuration, how it is made, and what it can give."""

from collections.abc import Callable, Container, Mapping
from dataclasses import dataclass, field
from typing import Any, Literal, NamedTuple

from raild.model import signals
from raild.model.inventory import Inventory
from raild.model.kinds import Need
from raild.model.link_health import HealthReport, Medium, PortHealth
from raild.model.signals import Scope, Signal
from raild.sources.base import Source

DISCARDS = signals.RECEIVE_DISCARDS, signals.TRANSMIT_DISCARDS
PAUSES = signals.RECEIVE_PAUSE_TIME, signals.RECEIVE_PAUSES


class Offer(NamedTuple):
    """Something that a source can give, and how to get it where it is missing."""

    meets: Need
    fix: str
    # It is given if any one of these signals is read.
    series: tuple[Scope, *tuple[Signal, ...]] | None = None
    # Or the device's inventory shows whether it is given.
    shown: Callable[[Any], bool] | None = None
    # The inventory also shows whether the device could give it at all.
    applies: Callable[[Any], bool] = lambda _: True
    # Or it is given if the reading of link health has it for any one port.
    of_port: Callable[[PortHealth], bool] | None = None


@dataclass(frozen=True, kw_only=True)
class SourceSpec:
    # This is the `source` of its targets, and the key of its section.
    name: str
    under: Literal["switches", "nodes", "infiniband", "jobs"]
    # This sentence describes it in the reference, under its key and among the sources.
    summary: str = ""
    # This is the type of its section, if it adds one to a group of switches or to `jobs:`.
    settings: Any = None
    # This takes its settings from the section that it is under, if they are not at its name. None turns it off.
    select: Callable[[Any], Any] | None = None
    # It is called with the target's name (but not for jobs), a device's address, the settings and the interval.
    # It must be a class or a named function, since it is pickled for a worker.
    # It is None where another source does the polling.
    make: Callable[..., Source] | None
    # With this, its settings must have a `port`, which may be None.
    default_port: int = 0
    # `raild check --connect` says what to try if it does not answer, and which offers it lacks if it does.
    first_aid: str = "mend what the error names"
    offers: Mapping[str, Offer] = field(default_factory=dict)
    # Any answer at all meets these needs.
    meets: Need = Need.NOTHING
    # Its answers mean nothing until the other sources have answered.
    polled_last: bool = False
    # A switch's API may be asked for link states beside a sweep, on a second connection.
    open_files: int = 2

    def settings_in(self, section: Any) -> Any:
        return self.select(section) if self.select else getattr(section, self.name)

    def given(self, seen: Container[tuple[Scope, Signal]], inventory: Inventory | None) -> dict[str, bool]:
        """Say of each offer that a poll can show whether this one did."""
        given = {}
        for name, offer in self.offers.items():
            if inventory and not offer.applies(inventory):
                continue
            if offer.series:
                given[name] = any((offer.series[0], signal) in seen for signal in offer.series[1:])
            elif offer.shown and inventory:
                given[name] = offer.shown(inventory)
        return given

    def given_in(self, health: HealthReport) -> dict[str, bool]:
        """Say of each offer that a reading of link health can show whether this one did."""
        return {name: any(map(offer.of_port, health.ports)) for name, offer in self.offers.items() if offer.of_port}


def light_offer(fix: str) -> Offer:
    """Copper has no light, so a module that says it is copper has told all there is."""
    return Offer(
        Need.LIGHT,
        fix,
        of_port=lambda port: bool(port.module and (port.module.receive_dbm or port.module.medium is Medium.COPPER)),
    )


def bit_errors_offer(fix: str) -> Offer:
    return Offer(Need.BIT_ERRORS, fix, of_port=lambda port: port.phy is not None)


def switch_offers(fix: str, fixes: Mapping[str, str]) -> dict[str, Offer]:
    """Return what any Ethernet switch can give. `fixes` has, by name, the advice that differs from `fix`."""
    of_ports = {
        "link state": (Need.PORT_STATE, [signals.UP]),
        "speed": (Need.PORT_SPEED, [signals.SPEED]),
        "64-bit bytes": (Need.PORT_BYTES, [signals.TRANSMIT_BYTES]),
        "errors": (Need.ERRORS, [signals.RECEIVE_ERRORS]),
        "discards": (Need.PORT_DISCARDS, DISCARDS),
        "PFC": (Need.PORT_PAUSES, PAUSES),
        "ECN": (Need.ECN, [signals.ECN_MARKED]),
        "queue drops": (Need.QUEUE_DROPS, [signals.QUEUE_DROPS]),
    }
    lldp = Offer(Need.PORT_LLDP, fixes.get("LLDP", fix), shown=lambda switch: any(p.neighbors for p in switch.ports))
    return {
        name: Offer(need, fixes.get(name, fix), (Scope.SWITCH_PORT, *read)) for name, (need, read) in of_ports.items()
    } | {"LLDP": lldp}
