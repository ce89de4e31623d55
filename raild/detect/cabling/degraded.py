"""link_degraded: a link has trained to fewer lanes, or a lower rate, than the links beside it.

A collective runs at the pace of its slowest link. Service hosts are not judged: theirs are often slower by design.
"""

from collections.abc import Iterator

from raild.detect.cabling.wiring import Flaw, Wire, Wiring, flaw
from raild.detect.registry import Class, Fold, Spec
from raild.detect.relations import beside
from raild.formats.wording import count, hosts
from raild.model.fabric import Link, Switch
from raild.model.finding import Action, Where, uncached_id
from raild.model.kinds import Kind, Need

KIND = Spec(
    alert="A link is slower than its peers.",
    remedies={"one_link": Action.RESEAT, "most_links": Action.CHANGE_SETTING, "pcie": Action.CHECK_DEVICE},
    classes=Class.CABLING | Class.UNFIT,
    needs=Need.PORT_SPEED,
    explains=[Fold(beside, Class.LOAD)],
).declare(Kind.LINK_DEGRADED)
"""
- `one_link`: a NIC's link is slower than its node's other links and those of its unit. Or an uplink is slower than
  those of its tier, on a switch that can do better.
- `most_links`: that is so of most links of a leaf, and of at least {MANY}.
- `pcie`: a PCIe link between a compute NIC and its CPU is narrower or slower than at least half of its peers. The peers
  are the links at the same PCI address on other nodes, or else on the same rail. A PCIe switch's link is one finding
  for all the NICs behind it.
- A PCIe link that does less than its ends can is compared with peers that can do as much, or else with the node's other
  NICs. One that does all that its ends can, as in an x8 slot, is reported only if the node's other NICs do better too.
- A PCIe link is not reported if most nodes, or all the NICs of an older node, are limited alike. One that reads
  `Unknown`, or whose node is out of sight, neither opens nor ends a finding.
"""

# From this many slow links up, if they are most of a leaf's, the leaf is the cause.
MANY = 4
_ACTION = "Reseat or replace the cable and its transceivers, and check the speed and width settings at both ends."


def _gigabits(bits_per_second: int | None) -> str:
    return f"{(bits_per_second or 0) / 1e9:g} Gb/s"


def find(wiring: Wiring) -> Iterator[Flaw]:
    slow: dict[Wire, int] = {}
    for nodes in wiring.units.values():
        norm = wiring.usual_speed([wire.link for node in nodes for wire in wiring.wires[node.name]])
        for wires in filter(None, (wiring.wires[node.name] for node in nodes)):
            speeds = {wire: speed for wire in wires if (speed := wiring.speed(wire.link))}
            best = max(speeds.values(), default=norm)
            slow.update({wire: min(best, norm) for wire, speed in speeds.items() if speed < min(best, norm)})
            if best < norm and len(speeds) == len(wires):
                yield _whole_node(wires, best, norm)
    for leaf, wires in wiring.on_switch.items():
        own = [wire for wire in wires if wire in slow]
        if len(own) >= MANY and 2 * len(own) > len(wires):
            yield _whole_leaf(wiring, wiring.fabric.switches[leaf], own, slow[own[0]])
            continue
        for wire in own:
            summary = f"the link from {wire.name} to {wire.far_end} is slower than its peers"
            evidence = [f"it runs at {_gigabits(wiring.speed(wire.link))}, and its peers at {_gigabits(slow[wire])}"]
            yield flaw(KIND, wire.subject, summary, wire.where, evidence, _ACTION, [wire.nic])
    for switch in wiring.fabric.switches.values():
        yield from of_uplinks(wiring, switch, wiring.uplink_speeds[switch.name])


def of_uplinks(wiring: Wiring, switch: Switch, norm: int) -> Iterator[Flaw]:
    links = [link for link in switch.uplinks if (wiring.speed(link) or norm) < norm]
    if len(links) >= MANY and 2 * len(links) > len(switch.uplinks):
        yield _most_uplinks(wiring, switch, links, norm)
        return
    for link in links:
        name = f"the uplink from {switch.name}:{link.lower.name} to {link.switch}:{link.port}"
        where = Where(switch=switch.name, port=link.lower.name, rail=switch.rail, unit=switch.unit)
        evidence = [f"it runs at {_gigabits(wiring.speed(link))}, and its peers at {_gigabits(norm)}"]
        yield flaw(KIND, (switch.name, link.lower.name), f"{name} is slower than its peers", where, evidence, _ACTION)


def unjudged(wiring: Wiring) -> Iterator[str]:
    for leaf, wires in wiring.on_switch.items():
        for wire in (wire for wire in wires if not wiring.speed(wire.link)):
            yield from (uncached_id(KIND, *subject) for subject in (wire.subject, [leaf], [wire.nic.node]))
    for switch in wiring.fabric.switches.values():
        unknown = (link for link in switch.uplinks if not wiring.speed(link))
        ports = (port for link in unknown for port in (link.lower.name, "uplinks"))
        yield from (uncached_id(KIND, switch.name, port) for port in ports)


def _whole_node(wires: list[Wire], speed: int, norm: int) -> Flaw:
    node = wires[0].nic.node
    return flaw(
        KIND,
        [node],
        f"every link of {node} is slower than those of its unit",
        Where(node=node, unit=wires[0].unit),
        [f"it has {count(len(wires), 'link')} at {_gigabits(speed)}, the others at {_gigabits(norm)}"],
        "If the node has older adapters or cables, keep it out of large jobs. If not, check their speed settings.",
        [wire.nic for wire in wires],
        harmless=True,
        reason="most_links",
    )


def _most_uplinks(wiring: Wiring, switch: Switch, links: list[Link], norm: int) -> Flaw:
    ports = hosts(link.lower.name for link in links)
    return flaw(
        KIND,
        (switch.name, "uplinks"),
        f"most uplinks of {switch.name} are slower than those of its peers",
        Where(switch=switch.name, rail=switch.rail, unit=switch.unit),
        [f"{_gigabits(wiring.usual_speed(links))} in place of {_gigabits(norm)}, on ports {ports}"],
        f"Check the speed, width and split settings of the ports of {switch.name}, and the kind of their cables.",
        reason="most_links",
    )


def _whole_leaf(wiring: Wiring, leaf: Switch, wires: list[Wire], norm: int) -> Flaw:
    speed = wiring.usual_speed([wire.link for wire in wires])
    return flaw(
        kind=KIND,
        subject=[leaf.name],
        summary=f"most NIC links of {leaf.name} are slower than their nodes' other links",
        where=Where(switch=leaf.name, rail=leaf.rail, unit=leaf.unit),
        evidence=[f"{_gigabits(speed)} in place of {_gigabits(norm)}, to {hosts(wire.nic.node for wire in wires)}"],
        action=f"Check the speed, width and split settings of the ports of {leaf.name}.",
        nics=[wire.nic for wire in wires],
        reason="most_links",
    )
