"""The daemon's side of a worker: it starts the process, starts it again if it dies or hangs, and speaks for it."""

import asyncio
import contextlib
import itertools
import logging
import os
import signal
import socket
import sys
import time
from collections.abc import Callable
from typing import Any

from raild.collect.poller import Outlet
from raild.collect.workers import messages
from raild.collect.workers.channel import Channel
from raild.config.targets import TargetSpec
from raild.engine.plan import PollPlan
from raild.model.errors import SourceError
from raild.model.events import Failed, Polled
from raild.model.link_health import HealthReport
from raild.model.observation import Target
from raild.sources import surprises
from raild.sources.base import Source

log = logging.getLogger("raild")

HEARTBEAT_SECONDS = 1.0
# After this many heartbeats of silence its targets are unknown, and after that many it is killed. They are counted
# and not timed, so that a pause of the whole host is no hang.
QUIET_BEATS, HUNG_BEATS = 5, 30
# A worker that has answered for this many heartbeats is back, though some targets' turn may be minutes away.
STEADY_BEATS = 30
# The pause before a restart doubles each time, until the worker has lived for the longest pause.
FIRST_PAUSE_SECONDS, LONGEST_PAUSE_SECONDS = 0.5, 30.0
# It has this long to close its connections.
CLOSE_SECONDS = 2.0

_numbers = itertools.count()


class RemotePoller:
    """This stands in the daemon for a `Poller` in a worker."""

    def __init__(self, worker: "Worker", target_spec: TargetSpec, target: Target, outlet: Outlet) -> None:
        self.worker, self.target_spec, self.target, self.outlet = worker, target_spec, target, outlet
        self.number = next(_numbers)
        # The worker has been told this much of what the engine remembers.
        self.known: object = None
        # The last that the engine heard of its polls is that it has no worker.
        self.lost = False

    async def run(self, delay: float) -> None:
        self.worker.add(self, delay)
        try:
            await asyncio.Future()
        finally:
            self.worker.remove(self)

    def check_links(self) -> None:
        self.worker.tell(messages.CheckLinks(self.number))

    def follow_up(self) -> None:
        self.worker.tell(messages.FollowUp(self.number))

    async def ask(self, call: Callable[[Source], Any]) -> Any:
        return await self.worker.ask(self, call)


class Worker:
    def __init__(self, number: int, plan: PollPlan) -> None:
        self._name, self._plan = f"worker {number}", plan
        self._pollers: dict[int, RemotePoller] = {}
        self._delays: dict[int, float] = {}
        self._questions: dict[int, asyncio.Future[messages.Answered]] = {}
        self._channel: Channel | None = None
        self._division: messages.Divide | None = None
        # This says why its targets are unknown, while they are.
        self._trouble = ""
        self._quiet_beats, self._has_spoken = 0, False
        self.pid: int | None = None
        self.restarts = 0

    def add(self, poller: RemotePoller, delay: float) -> None:
        self._pollers[poller.number], self._delays[poller.number] = poller, delay
        self._start(poller)
        if self._trouble:
            self._lose(poller)

    def remove(self, poller: RemotePoller) -> None:
        self.tell(messages.Stop(poller.number))
        del self._pollers[poller.number], self._delays[poller.number]

    def tell(self, command: messages.Command) -> bool:
        """Return whether it was sent. What a dead worker misses, its successor finds out for itself."""
        if self._channel is None or not (isinstance(command, messages.Divide) or command.poller in self._pollers):
            return False
        self._channel.send(command)
        return True

    async def ask(self, poller: RemotePoller, call: Callable[[Source], Any]) -> Any:
        question = next(_numbers)
        if self._trouble or not self.tell(messages.Ask(poller.number, question, call)):
            raise SourceError(f"{self._name} is not polling {poller.target.name}")
        self._questions[question] = asyncio.Future()
        try:
            answer = await self._questions[question]
        finally:
            del self._questions[question]
        if answer.error:
            raise SourceError(answer.error)
        return answer.value

    def update(self) -> None:
        """Tell it what has changed, of all that its sources may ask of the engine."""
        self._divide()
        for poller in self._pollers.values():
            if poller.target.kind == "subnet":
                self._brief(poller)

    async def run_forever(self) -> None:
        pause = FIRST_PAUSE_SECONDS
        while True:
            began = time.monotonic()
            try:
                fate = await self._run_once()
            except OSError as error:
                fate = f"cannot be started ({error.strerror})"
            except Exception as error:
                fate = f"could not be understood {surprises.report(self._name, error)}"
            pause = FIRST_PAUSE_SECONDS if time.monotonic() - began > LONGEST_PAUSE_SECONDS else pause
            log.error("%s %s; its %d targets are unknown until it is restarted", self._name, fate, len(self._pollers))
            self._lose_all(fate)
            await asyncio.sleep(pause)
            pause, self.restarts = min(2 * pause, LONGEST_PAUSE_SECONDS), self.restarts + 1

    async def _run_once(self) -> str:
        """Return what became of the process."""
        own, theirs = socket.socketpair()
        with own:
            with theirs:
                # It finds its modules where the daemon found them, and not in the working directory. Its
                # libraries' warnings of old algorithms are nothing that an operator can act on.
                process = await asyncio.create_subprocess_exec(
                    *(sys.executable, "-P", "-Wignore", "-m", __package__, str(log.getEffectiveLevel())),
                    stdin=theirs.fileno(),
                    env=os.environ | {"PYTHONPATH": os.pathsep.join(map(os.path.abspath, sys.path))},
                    start_new_session=True,
                )
            self.pid, self._quiet_beats, self._has_spoken = process.pid, 0, False
            watching = asyncio.create_task(self._watch(process))
            try:
                await self._listen(await Channel.over(own))
            finally:
                watching.cancel()
                self.pid = None
                await _end(process)
        if self._quiet_beats >= HUNG_BEATS:
            return "hung, and was killed"
        status = process.returncode or 0
        return f"was ended by signal {-status}" if status < 0 else f"ended with status {status}"

    async def _listen(self, channel: Channel) -> None:
        self._channel, self._division = channel, None
        try:
            for poller in self._pollers.values():
                self._start(poller)
            async for batch in channel.batches():
                self._quiet_beats, self._has_spoken, self._trouble = 0, True, ""
                for message in batch:
                    self._hear(message)
        finally:
            self._channel = None
            channel.close()

    async def _watch(self, process: asyncio.subprocess.Process) -> None:
        steady_beats = 0
        while self._quiet_beats < HUNG_BEATS:
            await asyncio.sleep(HEARTBEAT_SECONDS)
            self._quiet_beats += 1
            steady_beats = 0 if self._trouble else steady_beats + 1
            if steady_beats == STEADY_BEATS:
                self._regain_all()
            if self._quiet_beats == QUIET_BEATS and self._has_spoken:
                log.warning("%s does not answer; its %d targets are unknown", self._name, len(self._pollers))
                self._lose_all("does not answer")
        _kill(process)
        # A process that waits for a sick driver or mount outlives even that.
        if self._channel:
            self._channel.close()

    def _start(self, poller: RemotePoller) -> None:
        poller.known = None
        self._divide()
        self._brief(poller)
        self.tell(messages.Start(poller.number, poller.target_spec, self._delays[poller.number]))

    def _brief(self, poller: RemotePoller) -> None:
        if poller.target.kind == "subnet":
            self._divide()
        known = poller.outlet.remembered(poller.target)
        told, poller.known = poller.known, known
        if known is not told and known != told:
            self.tell(messages.Remember(poller.number, known))

    def _divide(self) -> None:
        share = self._plan.share
        if (division := messages.Divide(share, self._plan.names_by_guid if share.partial else {})) != self._division:
            self._division = division
            self.tell(division)

    def _hear(self, message: object) -> None:
        match message:
            # A poller that was stopped may have had more to say.
            case messages.Heard(number, news) if poller := self._pollers.get(number):
                if news is None:
                    poller.outlet.on_change()
                    return
                # What a source sends between its sweeps has no duration, and may leave its status as it is.
                if isinstance(news, Failed) or (isinstance(news, Polled) and news.duration_seconds):
                    poller.lost = False
                try:
                    (poller.outlet.on_health if isinstance(news, HealthReport) else poller.outlet.apply)(news)  # type: ignore[arg-type]
                except Exception as error:
                    cause = surprises.report(f"{poller.target.name} ({poller.target.source}): a poll", error)
                    problem = f"raild could not handle its answer {cause}"
                    poller.outlet.apply(Failed(poller.target, time.monotonic(), problem))
                self._brief(poller)
            case messages.Answered(question):
                self._settle(question, message)
            case logging.LogRecord():
                logging.getLogger(message.name).handle(message)

    def _settle(self, question: int, answer: messages.Answered) -> None:
        if (waiting := self._questions.get(question)) and not waiting.done():
            waiting.set_result(answer)

    def _lose_all(self, fate: str) -> None:
        self._trouble = f"not polled: {self._name} {fate}"
        for question in self._questions:
            self._settle(question, messages.Answered(question, None, self._trouble))
        for poller in self._pollers.values():
            self._lose(poller)

    def _regain_all(self) -> None:
        """A long interval, a back-off or a slow discovery must not pass for a worker that keeps dying."""
        waiting = f"not polled since {self._name} came back"
        for poller in self._pollers.values():
            if poller.lost:
                poller.lost = False
                poller.outlet.apply(Failed(poller.target, time.monotonic(), waiting, pending=True))

    def _lose(self, poller: RemotePoller) -> None:
        poller.lost = True
        poller.outlet.apply(Failed(poller.target, time.monotonic(), self._trouble, pending=True, no_worker=True))
        poller.outlet.on_change()


def _kill(process: asyncio.subprocess.Process) -> None:
    """The tools that it has started are in its process group."""
    with contextlib.suppress(ProcessLookupError, PermissionError):
        os.killpg(process.pid, signal.SIGKILL)


async def _end(process: asyncio.subprocess.Process) -> None:
    for _ in range(2):
        try:
            with contextlib.suppress(TimeoutError):
                await asyncio.wait_for(process.wait(), CLOSE_SECONDS)
        finally:
            _kill(process)
