"""One connection to a jump host, which the shells of a process share. Its failures are no evidence against a node."""

import asyncio
import time
from weakref import WeakSet

import asyncssh

from raild.model.errors import OutOfSight, SourceError
from raild.sources.settings import split_address
from raild.sources.ssh_login import Login, SshSettings

# A poll that ran into its deadline would blame the node, and the shortest deadline is 5 s. So a jump host is given up
# after these many seconds of silence, and a poll waits no longer for it to come back.
SILENT_SECONDS = 3
# After a failed login, the next comes no sooner than this many seconds, however many nodes wait for it.
RETRY_SECONDS = 5


class JumpHost:
    def __init__(self, address: str, login: Login) -> None:
        self.identity = address, login
        self._host, self._port = split_address(address, 22)
        self._where, self._login = f"{self._host}:{self._port}", login
        self._users: WeakSet[object] = WeakSet()
        # Its result is the connection, or why there is none.
        self._attempt: asyncio.Task[asyncssh.SSHClientConnection | str] | None = None
        self._retry_at, self._has_worked = 0.0, False

    async def connection(self, user: object) -> asyncssh.SSHClientConnection:
        self._users.add(user)
        if self._attempt is None or (self._attempt.done() and self._is_spent(self._attempt.result())):
            self._attempt = asyncio.create_task(self._connect())
        attempt = self._attempt
        await asyncio.wait([attempt], timeout=SILENT_SECONDS if self._has_worked else None)
        result = attempt.result() if attempt.done() and not attempt.cancelled() else f"{self._where} does not answer"
        if isinstance(result, str):
            raise OutOfSight(f"the jump host failed: {result}")
        return result

    def _is_spent(self, result: asyncssh.SSHClientConnection | str) -> bool:
        return time.monotonic() >= self._retry_at if isinstance(result, str) else result.is_closed()

    async def _connect(self) -> asyncssh.SSHClientConnection | str:
        try:
            try:
                connection = await self._login.connect(self._host, self._port)
            except (OSError, asyncssh.Error) as error:
                raise self._login.explain(error, self._where, "ssh.jump") from None
        except SourceError as error:
            self._retry_at = time.monotonic() + RETRY_SECONDS
            return str(error)
        # asyncssh hangs up one period after the last probe.
        connection.set_keepalive(SILENT_SECONDS / 4, 3)
        self._has_worked = True
        return connection

    def fault(self, tunnel: asyncssh.SSHClientConnection, error: Exception, where: str) -> OutOfSight | None:
        """Say how the jump host is to blame for a failed connection through it, if it is."""
        if tunnel.is_closed():
            return OutOfSight(f"the jump host failed: the connection to {self._where} was lost")
        if isinstance(error, asyncssh.ChannelOpenError) and error.code == asyncssh.OPEN_ADMINISTRATIVELY_PROHIBITED:
            return OutOfSight(
                f"the jump host {self._where} will not forward to {where}; check its AllowTcpForwarding and PermitOpen"
            )
        return None

    def leave(self, user: object) -> None:
        self._users.discard(user)
        if not self._users and (attempt := self._attempt):
            self._attempt = None
            if not attempt.cancel() and not isinstance(result := attempt.result(), str):
                result.abort()


_jump_hosts: WeakSet[JumpHost] = WeakSet()


def jump_host(settings: SshSettings) -> JumpHost | None:
    if not settings.jump:
        return None
    identity = settings.jump.address, settings.jump_login(settings.jump)
    jump = next((known for known in _jump_hosts if known.identity == identity), None) or JumpHost(*identity)
    _jump_hosts.add(jump)
    return jump
