"""Makes a recording that names nothing of its site, and in which the engine finds the same."""

import re
import sys
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from dataclasses import replace
from functools import cache

from raild.formats.infiniband.descriptions import anonymity
from raild.model import finding
from raild.model.signals import CATALOGUE
from raild.recorder.pseudonyms import Pseudonyms, is_own_wording
from raild.recorder.records import Header, Record
from raild.recorder.replay import Replay
from raild.recorder.texts import Rewriter


def _places(**fields: str) -> frozenset[str]:
    return frozenset(f"{kind}.{field}" for kind, names in fields.items() for field in names.split())


# The words in these places are raild's own, or describe a kind of hardware. Any other text is searched.
_KEPT = _places(
    Header="version",
    Target="source kind",
    Key="lane part",
    Observation="part_seconds",
    Hca="pci link_layer bond_mode",
    NodeInventory="gpus gpu_addresses management_functions",
    PcieLink="address",
    KnownGpu="address model",
    Gpu="address model errors",
    NvlinkReport="part_seconds",
    Finding="kind reason traits",
    Effect="kind reason",
    Risk="reason",
    Rise="signal",
    RailTotals="counts",
    Cause="kind counters",
    Side="values",
    Settings="version auth_protocol privacy_protocol encoding data_model data_unit gpu_order",
)
# What these places hold is replaced wherever it occurs, even if it is an ordinary word.
_NAMES = _places(
    Declarations="switches nodes units nvlink_domains",
    CablingRow="node switch",
    PlannedEnd="device",
    Mount="device rack",
    DarkRack="rack devices",
    Where="rack",
    Subnet="name plane",
    KnownTopology="inventories unit_names",
    Endpoint="device",
    SwitchInventory="name system_name",
    NodeInventory="name system_name login_address",
    Neighbor="system_name",
    Job="job_id alias name user",
    JobImpact="job_id",
    Allocation="node",
    JobList="drained",
    Window="user",
    Settings="cluster user address via server_name context namespaces url external_url listen selector tenant "
    "drain_ledger site location tag",
)
_DESCRIPTIONS = _places(Member="description", Subnet="descriptions")
# A detector puts names here, and also words of its own, which a job or a domain may happen to be called too.
_MARKS = _places(Finding="id signs", Saved="accepted")
_PORTS = _places(SwitchPort="name", Hca="name", NicPort="name", Declarations="roles")
_NO_SUBJECTS = ("Job.name", "Job.user", "Window", "Settings")
_SIGNALS = frozenset(signal.name for signal in CATALOGUE)


def anonymised(read: Callable[[], Iterable[Record]]) -> Iterator[Record]:
    """`read` gives the same records each time. They are read twice, since a name may be used before it is declared."""
    texts: set[tuple[str, str]] = set()

    def collect(text: str, place: str) -> str:
        texts.add((text, place))
        return text

    collector = Rewriter(collect)
    with _subjects_of_ids() as subjects:
        for _ in Replay().run(map(collector.copy, read())):
            pass
    scrubber = _Scrubber(texts, subjects)
    for record in map(Rewriter(cache(scrubber.scrub)).copy, read()):
        yield replace(record, anonymised=True) if isinstance(record, Header) else record


@contextmanager
def _subjects_of_ids() -> Iterator[dict[str, tuple[str, ...]]]:
    """Gather what each digest in a finding's id is made from.

    An id is a hash of names, by which the engine knows a finding that was open before the recording. So it must be
    made anew from the pseudonyms, and only the detectors know from what.
    """
    subjects: dict[str, tuple[str, ...]] = {}
    finding.finding_id.cache_clear()
    token = finding.SUBJECTS.set(subjects)
    try:
        yield subjects
    finally:
        finding.SUBJECTS.reset(token)


class _Scrubber:
    def __init__(self, texts: set[tuple[str, str]], subjects: dict[str, tuple[str, ...]]) -> None:
        self._subjects, self._pseudonyms = subjects, Pseudonyms(self._digest)
        # A few ids name no hardware, and are made when their detector is imported.
        detectors = [module for name, module in sys.modules.items() if name.startswith("raild.detect.")]
        self._constant = {value[-12:] for m in detectors for value in vars(m).values() if isinstance(value, str)}
        self._subjects_named = {text for text, place in texts if place in _NAMES and not place.startswith(_NO_SUBJECTS)}
        for text, place in texts:
            self._learn(text, place)
        for text, place in texts:
            self.scrub(text, place)
        self._pseudonyms.settle()

    def _learn(self, text: str, place: str) -> None:
        for user in re.findall(r"/home/([^/\s]+)", text):
            self._pseudonyms.add_name(user)
        # A job's number says nothing of the site, and its people will look for it.
        if place in _PORTS or (place in ("Job.job_id", "Job.alias") and re.fullmatch(r"[\d_+]+", text)):
            self._pseudonyms.add_public(text)
        elif place in _NAMES:
            self._pseudonyms.add_name(text.rpartition("://")[2])
        elif place in _DESCRIPTIONS and not anonymity(text):
            self._pseudonyms.add_name(re.sub(r"^MF\d+;([^:]+):.*", r"\1", text))

    def scrub(self, text: str, place: str) -> str:
        if place in _KEPT or (text in _SIGNALS and place not in _NAMES):
            return text
        if place in _MARKS and is_own_wording(text) and text not in self._subjects_named:
            return text
        if place.endswith((".user", "Job.name")) and text.isdigit():
            return self._pseudonyms.word(text)
        return self._pseudonyms.replace(text)

    def _digest(self, digest: str) -> str | None:
        if digest not in self._subjects:
            return digest if digest in self._constant else None
        # The start of a job is part of some ids, and stays as it is.
        parts = (
            p if re.fullmatch(r"\d+\.\d+|None", p) else self.scrub(p, "Finding.id") for p in self._subjects[digest]
        )
        return finding.finding_id("", *parts)[1:]
