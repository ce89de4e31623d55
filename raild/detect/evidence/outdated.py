"""Find the link states from Prometheus that events have overtaken.

A scrape may be a minute old. Its "up" must not vouch for a leaf that has died since, nor its "down" accuse a link that
is back. What a node goes on saying after the switch has spoken does count, as a disagreement of the two ends.
"""

import math
from collections.abc import Callable, Iterator

from raild.counters.readings import OVERDUE_INTERVALS
from raild.counters.scraped import ScrapedReading
from raild.detect.snapshot import Snapshot
from raild.model.observation import Endpoint


def ends(
    snapshot: Snapshot, says_up: Callable[[Endpoint | None], bool | None], answering: Callable[[str], bool]
) -> Iterator[Endpoint]:
    readings = snapshot.readings.links
    scraped = {node: reading for node, reading in readings.items() if isinstance(reading, ScrapedReading)}
    if not scraped:
        return
    # A switch may have died, or a link fallen, up to this long after it was last seen well.
    unseen = OVERDUE_INTERVALS * snapshot.interval
    heard: dict[str, float] = {}
    for target, status in snapshot.targets_of("switch").items():
        heard[target.name] = max(heard.get(target.name, -math.inf), status.last_success or -math.inf)
    for node, reading in scraped.items():
        for link in snapshot.fabric.links_of(node):
            up, far = says_up(link.lower), link.upper
            if up is None or far is None or says_up(far) is up:
                continue
            if says_up(far) is None:
                overtaken = (
                    up and not answering(far.device) and reading.time < heard.get(far.device, -math.inf) + unseen
                )
            elif (theirs := readings[far.device].link_state(far)) and (own := reading.link_state(link.lower)):
                if up:
                    overtaken = reading.time < theirs.last_up + unseen
                else:
                    # One scrape may have caught a fall that was too short for the switch's polls.
                    once = own.last_up >= reading.previous and theirs.last_up > reading.time
                    overtaken = once or theirs.up_since > reading.time
            else:
                overtaken = False
            if overtaken:
                yield link.lower
