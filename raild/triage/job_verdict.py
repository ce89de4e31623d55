"""This module words the verdict on a job.

"Not the network" is given only for a cause elsewhere, or where raild saw every link of the job for all the time that
is judged. "Clean" is said only of counters that were read and did not rise.
"""

from collections.abc import Sequence
from typing import NamedTuple

from raild.engine.evidence import ERRORS, NICS, SWITCHES
from raild.engine.loss_counters import Sort
from raild.engine.troubles import harmful, stops
from raild.formats.wording import count, duration, timestamp
from raild.model.history import Doing, Episode
from raild.model.job_record import Hindrance
from raild.model.kinds import Kind
from raild.triage import job_loss, remedy, rise_words
from raild.triage.job_case import LEAD_INTERVALS, Case
from raild.triage.job_harm import SETTLED_INTERVALS, Harm
from raild.triage.verdicts import CANNOT_TELL, NETWORK, NOT_NETWORK

_READ_LOG = "Run `raild why --log` on the job's output."
_ASK_AGAIN = "Ask again in a minute."
_NOT_CLEARED = "raild has not seen enough to clear the network too"
_UNREAD = {
    NICS: "the NICs' own counters on {}, such as ACK timeouts: raild does not poll those nodes",
    SWITCHES: "the ports of {} and the links above them: raild does not poll those switches",
    ERRORS: "the errors or discards of {}, which raild got no counters for",
}


class Answer(NamedTuple):
    verdict: str
    summary: str
    next_step: str
    causes: Sequence[Episode] = ()


def judge(case: Case, harm: Harm) -> Answer:
    if harm.faults or harm.losses or harm.unnamed:
        return _hurt(case, harm)
    if harm.unsure:
        causes = [*harm.unsure, *harm.dead, *case.nvlink_faults]
        return Answer(CANNOT_TELL, _name_causes(case, causes), _next_step(causes), causes)
    if harm.dead:
        return _lost_node(case, harm)
    if case.suspects:
        return Answer(CANNOT_TELL, f"raild suspects that {remedy.named(f.summary for f in case.suspects)}", _ASK_AGAIN)
    if case.until > case.report.unix_time:
        return Answer(CANNOT_TELL, f"{case.name} has only just ended", _ASK_AGAIN)
    if gpus := case.nvlink_faults:
        doubt = f"; {_NOT_CLEARED}" if case.lacking or harm.signs else ""
        summary = f"{case.name} is hit by an NVLink fault: {_name_causes(case, gpus)}{doubt}"
        return Answer(CANNOT_TELL if doubt else NOT_NETWORK, summary, _next_step(gpus), gpus)
    return _doubt(case, harm) or _clear(case)


def _name_causes(case: Case, causes: Sequence[Episode], more: Sequence[str] = ()) -> str:
    def phrase(episode: Episode) -> str:
        until = min(episode.end, case.left(episode.finding))
        return episode.finding.summary + (f" (until {timestamp(until)})" if case.ended(episode) else "")

    return remedy.named([*map(phrase, remedy.speakers(remedy.once_each(causes))), *more])


def _next_step(causes: Sequence[Episode]) -> str:
    if steps := remedy.steps(causes):
        return steps
    which = "That finding" if len(causes) == 1 else "The last of these findings"
    return f"{which} ended at {timestamp(max(e.end for e in causes))}. If the job has not recovered, restart it."


def _timeouts(case: Case) -> list[str]:
    return list(dict.fromkeys(nic for turn in case.recent for nic in turn.retrying))


def _hurt(case: Case, harm: Harm) -> Answer:
    causes = sorted([*harm.faults, *harm.dead, *harm.unsure, *case.nvlink_faults], key=case.ended)
    counted = [f"{phrase}, with no finding" for phrase in rise_words.phrases(harm.losses)]
    told = {rise.signal for rise in harm.losses}
    untold = (s.cause for s in harm.unnamed if not told.intersection(s.cause.counters))
    counted += dict.fromkeys(cause.summary + ("" if cause.finding_id else ", with no finding") for cause in untold)
    summary, present = _name_causes(case, causes, counted), [e for e in harm.faults if not case.ended(e)]
    slowed = job_loss.slowed(case, max(min((e.start for e in present), default=case.at), case.run.start))
    slowed = f"but {slowed}" if slowed else "with no loss of throughput that raild can measure"
    if cuts := [episode for episode in present if stops(episode.finding)]:
        late = case.stopped and cuts[0].start > case.stopped + LEAD_INTERVALS * case.interval
        if late and not _timeouts(case) and len(causes) == 1:
            summary += "; the job had gone quiet before that, so it may have a second problem"
    elif present and _timeouts(case):
        summary = f"{case.name} has lost packets: {summary}"
    elif present and case.talking:
        summary = f"{case.name} {'is' if case.live else 'was'} communicating, {slowed}: {summary}"
    elif present:
        summary = f"{case.name} communicated, {slowed}: {summary}"
    elif not case.whole:
        summary = f"{case.name} was hurt: {summary}"
    if case.whole and not present:
        summary = f"{case.name} was hurt {_how_long(case, harm)}: {summary}"
    elif case.whole and harm.seconds >= 1:
        summary += f". The job {'has been' if case.live else 'was'} hurt {_how_long(case, harm)}"
    if lost := job_loss.sentence(case, harm.seconds):
        summary += f". {lost}"
    if case.live and not cuts and (now := _present_state(case, harm, well=all(map(case.ended, causes)))):
        summary += f". {now}"
    watch = "Look at the cables and ports that are named. raild opens a finding if this goes on."
    return Answer(NETWORK, summary, _next_step(causes) if causes else watch, causes)


def _how_long(case: Case, harm: Harm) -> str:
    (start, _), (_, end) = harm.periods[0], harm.periods[-1]
    if harm.seconds < 1:
        return f"at {timestamp(start)}"
    lasting = f"for about {duration(harm.seconds)} of {duration(case.at - case.run.start)}"
    if len(harm.periods) > 1:
        return f"{lasting}, in {count(len(harm.periods), 'period')} from {timestamp(start)} to {timestamp(end)}"
    if case.live and end >= case.at:
        return f"{lasting}, since {timestamp(start)}"
    return f"{lasting}, from {timestamp(start)} to {timestamp(end)}"


def _present_state(case: Case, harm: Harm, *, well: bool) -> str:
    """Say how a running job fares at present. `well` is whether all its findings are over."""
    quiet = f" since {timestamp(case.stopped)}" if case.stopped else ""
    if not well:
        return f"It has been quiet{quiet}" if case.turns and case.turns[-1].doing is Doing.QUIET else ""
    lately = case.at - SETTLED_INTERVALS * case.interval
    if any(setback.ongoing and setback.hindrance is Hindrance.SLOWED for setback in harm.unnamed):
        return f"It is still {job_loss.slowed(case, harm.unnamed[-1].start)}"
    if case.suspects or any(rise.end > lately for rise in (*harm.losses, *harm.signs)):
        return "That may not be over"
    if case.sight.lost or case.sight.doubts or case.turns[-1].doing is Doing.UNSEEN:
        return "That is over, but raild cannot see whether it is well now"
    if case.talking:
        return "It is well now: it is communicating, and no fault holds it back"
    if case.turns[-1].doing is Doing.RETRYING:
        return f"That is over, but it has not communicated{quiet}, and has had ACK timeouts"
    return f"Its links are well now, and it has been quiet{quiet}"


def _lost_node(case: Case, harm: Harm) -> Answer:
    """A dead node is a cause elsewhere, but it does not clear the network of the rest of the run."""
    causes = [*harm.dead, *case.nvlink_faults]
    summary = f"{case.name} has lost a node: {_name_causes(case, causes)}"
    carried_on = all(map(case.ended, harm.dead)) and case.talked(max(e.end for e in harm.dead), case.at)
    if suspects := [found.summary for found in case.suspects if found.kind != Kind.NODE_DOWN]:
        return Answer(CANNOT_TELL, f"{summary}; raild also suspects that {remedy.named(suspects)}", _ASK_AGAIN, causes)
    if harm.signs:
        summary += f"; that does not explain {remedy.named(rise_words.phrases(harm.signs))}"
    elif harm.gaps or case.lost_records or (carried_on and (case.lacking_then or not case.run.recorded)):
        summary += f"; {_NOT_CLEARED}"
    else:
        return Answer(NOT_NETWORK, summary, _next_step(causes), causes)
    return Answer(CANNOT_TELL, summary, _next_step(causes), causes)


def _doubt(case: Case, harm: Harm) -> Answer | None:
    """Return a reason not to clear a job that no fault is known to have hurt."""
    name = case.name
    if timeouts := _timeouts(case):
        summary = f"{', '.join(timeouts[:4])} had ACK timeouts, but no link is at fault; a peer may have died"
        return Answer(CANNOT_TELL, summary, _READ_LOG)
    if signs := harm.signs:
        start, end = min(rise.start for rise in signs), max(rise.end for rise in signs)
        summary = (
            f"raild has found no fault under {name}, but from {timestamp(start)} to {timestamp(end)} it counted "
            f"{remedy.named(rise_words.phrases(signs))}"
        )
        fresh = start + SETTLED_INTERVALS * case.interval > case.report.unix_time
        return Answer(CANNOT_TELL, summary, _ASK_AGAIN if fresh else f"Look at the places that are named. {_READ_LOG}")
    if case.lacking and case.gaps and not case.lacking_then and case.whole:
        summary = f"raild has found no fault under {name}, but did not see all of its run"
        return Answer(CANNOT_TELL, summary, f"Add `--at now`, or another time, to ask about one moment. {_READ_LOG}")
    if case.lacking:
        step = f"See `raild status` and `raild check --connect` for what raild cannot read. {_READ_LOG}"
        return Answer(CANNOT_TELL, f"raild has found no fault under {name}, but has not seen enough to clear it", step)
    if case.faults and NICS in case.sight.unread and not case.talking and not case.talks:
        summary = f"{name} has not communicated, and with no node polled raild cannot rule out that this is why: "
        return Answer(CANNOT_TELL, summary + _name_causes(case, case.faults), f"{_next_step(case.faults)} {_READ_LOG}")
    return None


def _clear(case: Case) -> Answer:
    was, unread = "is" if case.live else "was", case.sight.unread
    if case.talking:
        doing = f"{was} communicating, and"
    elif case.turns[-1].doing is Doing.STORAGE:
        doing = f"{was} quiet while its nodes used storage, as in a checkpoint, and"
    else:
        since = f" from {timestamp(case.stopped)}" if case.stopped else ""
        doing = f"{was} quiet{since}, with no {'sign of retries' if NICS in unread else 'ACK timeouts'}, and"
    if case.faults:
        links = "no fault on its path would stop it"
    elif case.rises or ERRORS in unread:
        links = f"each of its links {was} up"
    else:
        side = " on the switches' side" if NICS in unread else " on the NICs' side" if SWITCHES in unread else ""
        links = f"each of its links {was} up and clean{side}"
    if case.rises:
        links += f"; it counted {remedy.named(rise_words.phrases(case.rises))}, which did the job no harm that shows"
    if missed := case.unwatched:
        when = f"from {timestamp(missed[0].start)} to {timestamp(missed[0].end)}"
        others = f" and at {count(len(missed) - 1, 'other time')}" if len(missed) > 1 else ""
        links += f" while raild watched; it did not {when}{others}"
    later = next((e for e in case.own if e.start > case.until and harmful(e.finding)), None)
    aside = f"; later, at {timestamp(later.start)}, {later.finding.summary}" if later else ""
    step = f"{'If it is in trouble, look' if case.talking else 'Look'} at its ranks' GPUs, data loading and storage."
    return Answer(NOT_NETWORK, f"{case.name} {doing} {links}{aside}", f"{step} {_READ_LOG}")


def not_seen(case: Case) -> list[str]:
    unread = case.sight.unread
    return [words.format(unread[subject]) for subject, words in _UNREAD.items() if subject in unread]


def seen_well(case: Case) -> list[str]:
    """List what was read for all the time that is judged, and showed nothing."""
    if case.lacking or case.faults or case.suspects or any(rise.grave for rise in case.rises):
        return []
    unread, sorts = case.sight.unread, set(map(rise_words.sort_of, case.rises))
    sides = "at the switches" if NICS in unread else "at its NICs" if SWITCHES in unread else "at both ends"
    counted = ERRORS not in unread and sorts.isdisjoint((Sort.DAMAGE, Sort.DROP))
    subjects = (
        (f"the state of its links, {sides}", Sort.FALL not in sorts),
        (f"the errors and drops of its links, {sides}", counted),
        ("the ACK timeouts of its NICs", NICS not in unread and Sort.MISS not in sorts),
    )
    return [words for words, well in subjects if well]
