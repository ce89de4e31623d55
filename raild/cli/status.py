from raild.cli import terminal
from raild.cli.client import ask, refuse_stale
from raild.cli.options import DEFAULT_URL, Json, Url
from raild.formats.wording import count, gigabits, hosts
from raild.model.answers.findings import FindingJson
from raild.model.answers.status import RailJson, Status
from raild.model.errors import RaildError
from raild.model.kinds import Kind

# With more rows than this, only the rails that need a look are listed by unit.
_MAX_ROWS = 32


def status(url: Url = DEFAULT_URL, as_json: Json = False) -> None:
    """Show the rails and the open findings.

    Exits 1 if a warning or critical finding is open, and 2 if the daemon is starting, is stale, reads no device or
    has no list from an inventory.
    """
    document: Status = ask(url, "status")
    terminal.report(document, show, as_json)
    refuse_stale(document)
    terminal.exit_if_serious(document["findings"])
    # A daemon of an earlier release has no such field.
    if unknown := [own["inventory"] for own in document.get("inventories", ()) if not own["known"]]:
        raise RaildError(f"{unknown[0]} gives no device, so this is no all-clear; run `raild check --connect`")
    if not document["ready"]:
        raise RaildError("the daemon has not yet tried every target, so this is no all-clear; ask again shortly")
    if any(target["up"] is None for target in document["targets"]):
        raise RaildError("some targets are still being discovered, so this is no all-clear; ask again shortly")
    if not any(target["up"] and target["kind"] != "jobs" for target in document["targets"]):
        raise RaildError("the daemon reads no switch and no node, so this is no all-clear; run `raild check --connect`")


def show(document: Status) -> None:
    targets, rails = document["targets"], document["rails"]
    name = f"{document['cluster']}: " if document["cluster"] else ""
    terminal.say(name + terminal.fabric_line(document["fabric"]), "bold")
    silent = [("UFM of " if t["source"] == "ufm" else "") + t["target"] for t in targets if t["up"] is False]
    answering = f"{sum(bool(target['up']) for target in targets)} of {count(len(targets), 'target')} answering"
    terminal.say(f"{answering} at {document['updated']}" + (f"; silent: {hosts(silent)}" if silent else ""))
    rows = [_row(rail, *_state(rail, document["findings"])) for rail in rails]
    shown = rows if len(rows) <= _MAX_ROWS else [(cells, style) for cells, style in rows if style]
    if shown:
        terminal.say()
        congestion = "waits/s" if any(rail["receive_wait_ticks_per_second"] is not None for rail in rails) else "CNP/s"
        headings = ("unit", "rail", "leaves", "links up", "sending", congestion, "timeouts/s", "state")
        terminal.table(headings, shown)
    if len(shown) < len(rails):
        terminal.say(f"{len(rails) - len(shown)} of {len(rails)} rails, counted by unit, are ok.")
    terminal.say_notes((document["blind_spots"] if document["ready"] else []) + document["troubles"])
    for window in document["maintenance"]:
        terminal.say(f"maintenance: {window['target']} until {window['until']} ({window['user']}: {window['reason']})")
    terminal.show_findings(document["findings"])
    if not document["findings"]:
        down = sum(rail["links_down"] for rail in rails)
        none = "No open findings in this shard" if document["partial"] else "No open findings"
        terminal.paragraph(none + (f", but {count(down, 'NIC link')} down: see the table." if down else "."))


def _state(rail: RailJson, findings: list[FindingJson]) -> tuple[str, str]:
    """Return the state of a rail in words, and the style of its row, which is plain if the rail is ok."""
    if any(leaf["up"] is False for leaf in rail["leaves"]):
        return "LEAF DOWN", "bold red"
    if rail["links_down"]:
        return f"{rail['links_down']} DOWN", "bold red"
    unseen = rail["links_expected"] - rail["links_up"]
    if unseen or not rail["links_expected"]:
        return f"{unseen} unseen" if unseen else "no links", "yellow"
    # Some findings are on a rail but on none of its NICs' links, as those of uplinks are.
    here = (
        finding
        for finding in findings
        # It names a unit, but NVLink is no part of any rail.
        if finding["kind"] != Kind.NVLINK_DEGRADED
        and (finding["where"].get("unit", ""), finding["where"].get("rail", rail["rail"]))
        == (rail["unit"], rail["rail"])
    )
    faults = (finding for finding in (*rail["findings"], *here) if finding["severity"] != "info" or finding["muted"])
    return (kinds, "yellow") if (kinds := terminal.finding_kinds(faults)) else ("ok", "")


def _row(rail: RailJson, state: str, style: str) -> tuple[tuple[object, ...], str]:
    sending = rail["transmit_bytes_per_second"]
    waits = rail["receive_wait_ticks_per_second"]
    signs = (rail["cnp_handled_per_second"] if waits is None else waits, rail["ack_timeouts_per_second"])
    cells = (
        rail["unit"],
        f"{rail['rail']} ({rail['plane']})" if rail["plane"] else rail["rail"],
        hosts((leaf["switch"] for leaf in rail["leaves"]), 30) or None,
        f"{rail['links_up'] if rail['links_up'] or rail['links_down'] else '?'}/{rail['links_expected']}",
        None if sending is None else gigabits(sending),
        *(None if rate is None else f"{rate:,.0f}" for rate in signs),
        state,
    )
    return cells, style
