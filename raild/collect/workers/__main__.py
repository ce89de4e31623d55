"""A worker's own process. It polls what the daemon gives it, over the socket that is its standard input."""

import asyncio
import contextlib
import ctypes
import logging
import logging.handlers
import signal
import socket
import sys

from raild.collect import process
from raild.collect.poller import Outlet, Poller, Shared
from raild.collect.workers import messages
from raild.collect.workers.channel import Channel
from raild.collect.workers.worker import HEARTBEAT_SECONDS
from raild.model.interning import interned
from raild.model.shard import Share
from raild.sources import surprises

_PR_SET_PDEATHSIG = 1


class _Pollers:
    def __init__(self, channel: Channel, tasks: asyncio.TaskGroup) -> None:
        self._channel, self._tasks, self._shared = channel, tasks, Shared()
        self._running: dict[int, tuple[Poller, asyncio.Task[None]]] = {}
        self._known: dict[int, messages.Remember] = {}
        self._division = messages.Divide(Share(), {})

    def obey(self, command: messages.Command) -> None:
        match command:
            case messages.Start(number, spec, delay):
                poller = Poller(spec, self._outlet(number), shared=self._shared)
                self._running[number] = poller, self._tasks.create_task(poller.run(delay))
            case messages.Stop(number):
                self._running.pop(number)[1].cancel()
                self._known.pop(number, None)
            case messages.CheckLinks(number):
                self._running[number][0].check_links()
            case messages.FollowUp(number):
                self._running[number][0].follow_up()
            case messages.Remember(number):
                self._known[number] = command._replace(known=interned(command.known))
            case messages.Divide():
                self._division = command
            case messages.Ask(number):
                self._tasks.create_task(self._answer(self._running[number][0], command))

    def _outlet(self, number: int) -> Outlet:
        def tell(news: object = None) -> None:
            self._channel.send(messages.Heard(number, news))  # type: ignore[arg-type]

        return Outlet(
            apply=tell,
            counts=lambda switch: self._division.names.get(switch, switch) in self._division.share,
            remembered=lambda _: self._known[number].known if number in self._known else None,
            on_change=tell,
            on_health=tell,
            room=self._channel.room,
        )

    async def _answer(self, poller: Poller, asked: messages.Ask) -> None:
        def fail(error: BaseException) -> None:
            problem = surprises.explain(f"{poller.target.name}: a question", error)
            self._channel.send(messages.Answered(asked.question, None, problem))

        with surprises.caught(fail):
            self._channel.send(messages.Answered(asked.question, await poller.ask(asked.call)))


class _LogForwarder(logging.handlers.QueueHandler):
    """The daemon writes the one log. Any thread may have something for it."""

    def __init__(self, channel: Channel) -> None:
        logging.Handler.__init__(self)
        self._loop, self._channel = asyncio.get_running_loop(), channel

    def enqueue(self, record: logging.LogRecord) -> None:
        # Once the loop is closed, the daemon no longer listens.
        with contextlib.suppress(RuntimeError):
            self._loop.call_soon_threadsafe(self._channel.send, record)


async def _beat_forever(channel: Channel) -> None:
    while True:
        channel.send(messages.Alive())
        await asyncio.sleep(HEARTBEAT_SECONDS)


async def _work(log_level: int) -> None:
    process.widen_thread_pool()
    channel = await Channel.over(socket.socket(fileno=sys.stdin.fileno()))
    logging.getLogger().addHandler(_LogForwarder(channel))
    logging.getLogger("raild").setLevel(log_level)
    with contextlib.suppress(asyncio.CancelledError):
        async with asyncio.TaskGroup() as tasks:
            tasks.create_task(_beat_forever(channel))
            tasks.create_task(process.trim_forever())
            pollers = _Pollers(channel, tasks)
            async for commands in channel.batches():
                for command in commands:
                    pollers.obey(command)
            # This ends the group's tasks, and each poller closes its source.
            raise asyncio.CancelledError


def main() -> None:
    # A reload is the daemon's business, though `pkill -HUP` may reach every process of raild.
    signal.signal(signal.SIGHUP, signal.SIG_IGN)
    # A worker ends when its socket closes. One that hangs would not notice, so the kernel kills it with the daemon.
    if prctl := getattr(ctypes.CDLL(None), "prctl", None):
        prctl(_PR_SET_PDEATHSIG, signal.SIGKILL)
    process.tune_memory()
    asyncio.run(_work(int(sys.argv[1])))


if __name__ == "__main__":
    main()
