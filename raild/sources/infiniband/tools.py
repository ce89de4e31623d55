"""The only commands that raild runs on a subnet. Each has fixed flags, so none can reset a counter."""

import asyncio
import math
import re
import shlex
from dataclasses import dataclass, replace

from raild.model.errors import SourceError
from raild.sources.infiniband import local
from raild.sources.infiniband.settings import InfinibandSettings
from raild.sources.shell import LocalShell, Reply, Shell
from raild.sources.ssh import SshSettings, SshShell

_WITH_SBIN = ("sh", "-c", f'PATH=$PATH:{local.SBIN}; exec "$@"', "raild")


@dataclass(frozen=True)
class Vantage:
    """A port from which the subnet can be seen."""

    settings: InfinibandSettings
    shell: Shell
    # None stands for raild's own host, and for the tools' own choice: the first port that is up.
    host: str | None
    hca: str | None

    def __str__(self) -> str:
        return f"{self.hca or 'the first active port'} of {self.host or 'this host'}"

    async def discover(self) -> str:
        return self._output("ibnetdiscover", await self._run(self.settings.timeout, "ibnetdiscover", *self._port))

    async def link_states(self) -> str:
        reply = await self._run(self.settings.timeout, "iblinkinfo", *self._port, "-l", "--switches-only")
        return self._output("iblinkinfo", reply)

    async def counters(self, lid: int, seconds: float, *, extended: bool) -> tuple[str, str | None]:
        """Return what perfquery printed, and why it stopped early, if it did."""
        flags = ["-x", "-a"] if extended else ["-a"]
        # A second number would be a port, and a third the mask of counters to reset.
        reply = await self._run(seconds, "perfquery", *self._port, *flags, "-l", f"{lid:d}")
        return reply.output, self._failure("perfquery", reply)

    async def neighbours(self) -> list["Vantage"]:
        """Return this host through each adapter. One with several planes walks the subnet only as its smiN."""
        reply = await self._run(self.settings.timeout, "ibstat", "-l", privileged=False)
        hcas = sorted(re.findall(r"^\w[\w.-]*$", reply.output, re.MULTILINE), key=lambda hca: not hca.startswith("smi"))
        return [replace(self, hca=hca) for hca in hcas[:32]]

    @property
    def _port(self) -> list[str]:
        return (["-C", self.hca] if self.hca else []) + (["-P", str(self.settings.port)] if self.settings.port else [])

    async def _run(self, seconds: float, tool: str, *arguments: str, privileged: bool = True) -> Reply:
        words = [f"{self.settings.bin_dir}/{tool}" if self.settings.bin_dir else tool, *arguments]
        if self.settings.sudo and privileged:
            words = ["sudo", "-n", *words]
        if self.host:
            # Hanging up does not end a remote command.
            words = ["timeout", "-k", "1", str(math.ceil(seconds)), *words]
        try:
            async with asyncio.timeout(seconds + 3 if self.host else seconds):
                reply = None if self.host else await local.run(words)
                return reply or await self.shell.run(shlex.join([*_WITH_SBIN, *words]))
        except TimeoutError:
            raise SourceError(f"{tool} did not finish within {seconds:g} s") from None

    def _output(self, tool: str, reply: Reply) -> str:
        if failure := self._failure(tool, reply):
            raise SourceError(failure)
        return reply.output

    def _failure(self, tool: str, reply: Reply) -> str | None:
        if reply.status == 0:
            return None
        if reply.status == 127:
            return f"{reply.complaint()}; install infiniband-diags, or set bin_dir or via"
        if reply.status == 124:
            return f"{tool} did not finish in time"
        if re.search(r"open (UMAD|MAD) port|Failed to open", reply.errors + reply.output):
            return (
                f"{tool} cannot open a port: none is up, this user may not use /dev/infiniband/umad*, "
                "or an XDR adapter lacks its SMI device"
            )
        # libibmad's fatal errors go to standard output.
        said = reply.output if "iberror" in reply.output[-300:] else reply.errors
        return f"{tool} failed: {reply._replace(errors=said).complaint()}"


def vantages(settings: InfinibandSettings) -> list[Vantage]:
    shells: dict[str | None, Shell] = {host: SshShell(host, settings.ssh or SshSettings()) for host in settings.via}
    return [
        Vantage(settings, shell, host, hca)
        for host, shell in (shells or {None: LocalShell()}).items()
        for hca in settings.hca or (None,)
    ]
