"""The few wanted series of an exporter's page, in Prometheus's text format.

prometheus_client would parse every line, and node_exporter's ethtool collector has thousands for each NIC.
"""

import functools
import re
from typing import NamedTuple

from raild.model.names import printable

_LABEL = re.compile(r'(\w+)="((?:[^"\\]|\\.)*)"')


class Sample(NamedTuple):
    name: str
    labels: dict[str, str]
    value: float

    def label(self, name: str) -> str:
        return printable(self.labels.get(name, ""))


@functools.cache
def _lines(names: str) -> re.Pattern[str]:
    """The lines of one name stand together, so an unwanted name is compared with the many wanted ones only once."""
    unwanted = rf"(?!(?:{names})\{{)(?P<other>\w++\{{).*+(?:\n(?P=other).*+)*+"
    return re.compile(rf"\n(?!#)(?:{unwanted}|(?P<name>{names})(?P<labels>\{{.*\}})? +(?P<value>\S+))")


def parse(text: str, names: str) -> list[Sample]:
    """Return the series whose names match a pattern. A line that cannot be read loses only itself."""
    samples = []
    for match in _lines(names).finditer(f"\n{text}"):
        if not match["name"]:
            continue
        try:
            samples.append(Sample(match["name"], dict(_LABEL.findall(match["labels"] or "")), float(match["value"])))
        except ValueError:
            continue
    return samples
