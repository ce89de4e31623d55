"""Running jobs from Slurm: its commands, here or over SSH, or slurmrestd."""

import asyncio
import shlex
import time
from abc import abstractmethod
from collections.abc import Awaitable, Callable, Collection
from contextlib import aclosing
from dataclasses import replace
from typing import Annotated, Literal, Self

from pydantic import SecretStr, StringConstraints, model_validator

from raild.formats import inventories
from raild.formats.inventories import Entry
from raild.formats.schedulers import slurm, slurm_offer
from raild.formats.yaml_document import refusal, refusing
from raild.model.errors import SourceError
from raild.model.job import Allocation, Job, JobList, Numbering
from raild.model.kinds import Need
from raild.model.observation import Target
from raild.model.offer import Offer
from raild.sources import surprises
from raild.sources.base import Source
from raild.sources.http import HttpClient, check_url
from raild.sources.settings import Duration, SectionWithSecrets, split_address
from raild.sources.shell import LocalShell, Shell
from raild.sources.slurm_details import JobDetails, Steps
from raild.sources.spec import SourceSpec
from raild.sources.ssh import SshSettings, SshShell
from raild.sources.tls import TlsSettings

TARGET = Target("slurm", "slurm", "jobs")
# No field that a user can write: a job's name may hold a line break and pose as another job.
_SQUEUE_COLUMNS = ("%i", "%T", "%N", "%S")
# Nodes and steps are listed less often than jobs, to spare slurmctld.
SWEEPS_PER_DETAIL = 3
_DRAINED = "the drained nodes"
# A sweep waits this long for the readings that it starts beside the list of jobs.
WAIT_SECONDS = 2.0
# A reading may outlast its sweep, but not this.
READING_SECONDS = 60.0
# A login shell's own words, before and after a command, stand outside a pair of these.
_FENCE = "@@raild@@"
_API_VERSIONS = tuple(f"v0.0.{minor}" for minor in range(44, 36, -1))

# The key is what a reading tells.
_Readings = dict[str, Callable[[], Awaitable[None]]]


class SlurmSettings(SectionWithSecrets):
    secrets = ("token",)

    interval: Duration | None = None
    """The time between polls of Slurm. The default is the main `interval`."""
    whole_nodes: bool = False
    """Set this where Slurm does not allocate GPUs. A job with none then has all the GPUs of its nodes."""
    gpu_order: Literal["pci", "minor"] | None = None
    """How Slurm numbers GPUs: `pci` if `gres.conf` has `AutoDetect=nvml`, or else `minor`. Without this key, raild
    names no rank where the two orders differ."""
    via: str | None = None
    """Runs Slurm's commands on this host, in place of raild's own."""
    ssh: SshSettings | None = None
    """The login on the `via` host."""
    bin_dir: str | None = None
    """The folder of Slurm's commands, if it is not on the path."""
    url: str | None = None
    """Asks slurmrestd at this address, in place of running commands."""
    api_version: Annotated[str, StringConstraints(pattern=r"^v\d+\.\d+\.\d+$")] | None = None
    """A version such as `v0.0.40`. The default is the newest of v0.0.37 to v0.0.44 that the server has."""
    user: str | None = None
    """The account for slurmrestd."""
    token: SecretStr | None = None
    """The token for slurmrestd, which is read again on reload."""
    tls: TlsSettings | None = None
    """How to verify an `https` URL."""

    @model_validator(mode="after")
    def _one_way_in(self) -> Self:
        for key in ("via", "bin_dir") if self.url else ("api_version", "user", "token", "tls"):
            if getattr(self, key):
                raise refusal(f"{'does not go with' if self.url else 'needs'} url, the address of slurmrestd", key)
        if self.ssh and not self.via:
            raise refusal("needs via, the host on which to run squeue", "ssh")
        if self.url:
            advice = "should be like https://slurm.example:6820, with the login in user and token"
            check_url(self.url, advice, with_tls=self.tls is not None)
        if self.token and not self.token.get_secret_value().isprintable():
            raise refusal("should be one line, as `scontrol token` prints it", "token")
        with refusing("via"):
            split_address(self.via or "", 22)
        return self


class SlurmSource(Source):
    def __init__(self, settings: SlurmSettings) -> None:
        self.target = TARGET
        self._settings = settings
        self._sweeps = 0
        self._drained: frozenset[str] = frozenset()
        # Both are by what the reading tells.
        self._readings: dict[str, asyncio.Task[None]] = {}
        self._gaps: dict[str, str] = {}

    @abstractmethod
    async def offer(self) -> Offer: ...

    @abstractmethod
    async def nodes(self, partitions: Collection[str], *, gpus_only: bool) -> list[Entry]: ...

    @abstractmethod
    async def _ask_drained(self) -> frozenset[str]: ...

    async def _read_drained(self) -> None:
        drained = frozenset[str]()
        try:
            drained = await self._ask_drained()
        finally:
            self._drained = drained

    async def _read_beside(self, each_sweep: _Readings, now_and_then: _Readings) -> None:
        """Neither their failure nor their slowness costs the list of jobs. None is started while its last goes on."""
        due = each_sweep
        if self._sweeps % SWEEPS_PER_DETAIL == 0:
            due = due | now_and_then | {_DRAINED: self._read_drained}
        self._sweeps += 1
        self._readings = {what: task for what, task in self._readings.items() if not task.done()}
        started = {what: asyncio.create_task(self._read(what, due[what])) for what in due if what not in self._readings}
        self._readings |= started
        if started:
            await asyncio.wait(started.values(), timeout=WAIT_SECONDS)
        for what in (what for what, task in started.items() if not task.done()):
            self._gaps.setdefault(what, f"{what} are not known yet: Slurm is slow to answer")

    async def _read(self, what: str, read: Callable[[], Awaitable[None]]) -> None:
        try:
            async with asyncio.timeout(READING_SECONDS):
                await read()
            self._gaps.pop(what, None)
        except TimeoutError:
            self._gaps[what] = f"{what} are unknown: Slurm has not answered within {READING_SECONDS:g} s"
        except Exception as error:
            self._gaps[what] = f"{what} are unknown: {surprises.explain(f'slurm: reading {what}', error)}"

    def _listing(self, jobs: tuple[Job, ...], unreadable: int, lister: str) -> JobList:
        gaps = list(self._gaps.values())
        if unreadable:
            gaps.append(f"some jobs are unknown: raild cannot read {unreadable:,} of those that {lister} lists")
        why = self._gaps.get(_DRAINED, "")
        return JobList(self.target, jobs, time.monotonic(), self._drained, gaps=tuple(gaps), drained_gap=why)

    def _as_configured(self, job: Job) -> Job:
        if self._settings.whole_nodes and all(a.gpus == () for a in job.allocations):
            return replace(job, allocations=tuple(Allocation(a.node) for a in job.allocations))
        numbering = Numbering(self._settings.gpu_order or Numbering.EITHER)
        return replace(
            job, allocations=tuple(replace(a, numbering=numbering) if a.gpus else a for a in job.allocations)
        )

    async def close(self) -> None:
        for task in self._readings.values():
            task.cancel()
        await asyncio.gather(*self._readings.values(), return_exceptions=True)
        self._readings = {}


class SlurmCommands(SlurmSource):
    """squeue says what runs where. scontrol and sattach add the GPUs of new jobs and the tasks of new steps."""

    def __init__(self, settings: SlurmSettings) -> None:
        super().__init__(settings)
        self._shell: Shell = SshShell(settings.via, settings.ssh or SshSettings()) if settings.via else LocalShell()
        self._details, self._steps = JobDetails(self._run, self._as_configured), Steps(self._run)

    async def sweep(self) -> JobList:
        text = await self._run("squeue", "-a", "-h", "-t", "R", "-o", "|".join(_SQUEUE_COLUMNS))
        rows = slurm.parse_squeue(text, _SQUEUE_COLUMNS)
        self._details.follow(rows)
        await self._read_beside(
            {"the GPUs of new jobs": self._details.read},
            {"the layouts of steps": lambda: self._steps.read(self._details.jobs)},
        )
        jobs = tuple(map(self._steps.add_to, self._details.jobs()))
        return self._listing(jobs, text.count("|RUNNING|") - len(rows), "squeue")

    async def _ask_drained(self) -> frozenset[str]:
        return slurm.parse_sinfo(await self._run("sinfo", "-a", "-h", "-o", "%T|%N|%E"))

    async def offer(self) -> Offer:
        nodes = await self._run("sinfo", "-a", "-h", "-N", "-o", slurm_offer.SINFO_FORMAT)
        return slurm_offer.parse(nodes, await self._run("scontrol", "-o", "show", "reservation"))

    async def nodes(self, partitions: Collection[str], *, gpus_only: bool) -> list[Entry]:
        text = await self._run("sinfo", "-a", "-h", "-N", "-o", inventories.SINFO_FORMAT)
        return inventories.parse_sinfo(text, partitions, gpus_only=gpus_only)

    async def close(self) -> None:
        await super().close()
        self._shell.close()

    async def _run(self, program: str, *arguments: str) -> str:
        path = f"{self._settings.bin_dir}/{program}" if self._settings.bin_dir else program
        command, via = shlex.join(("env", "SLURM_TIME_FORMAT=%s", path, *arguments)), self._settings.via
        reply = await self._shell.run(f"echo {_FENCE} && {command} && echo {_FENCE}" if via else command)
        if reply.status == 127:
            raise SourceError(f"{path} was not found; install Slurm's client, or set bin_dir, via or url")
        if reply.status != 0:
            raise SourceError(f"{program} failed: {reply.complaint()}")
        if not via:
            return reply.output
        output, fence, _ = reply.output.partition(f"{_FENCE}\n")[2].rpartition(_FENCE)
        if not fence:
            raise SourceError(f"{via} did not run {program}; check the account's shell, and for a forced command")
        return output


class SlurmRest(SlurmSource):
    """Asks for the newest schema that raild knows and the server has."""

    def __init__(self, settings: SlurmSettings) -> None:
        super().__init__(settings)
        self._versions = [settings.api_version] if settings.api_version else list(_API_VERSIONS)
        headers = {"X-SLURM-USER-NAME": settings.user} if settings.user else {}
        if settings.token:
            headers["X-SLURM-USER-TOKEN"] = settings.token.get_secret_value().removeprefix("SLURM_JWT=")
        tls = settings.tls or TlsSettings()
        # The nodes have a client of their own, since a slow list of them outlasts its sweep.
        self._http, self._nodes_http, self._offer_http = (
            HttpClient(settings.url or "", tls, headers.copy, tls.name_for(self.target.name)) for _ in range(3)
        )

    async def sweep(self) -> JobList:
        jobs, unreadable = slurm.parse_json(await self._list("job"))
        await self._read_beside({}, {})
        return self._listing(tuple(map(self._as_configured, jobs)), unreadable, "slurmrestd")

    async def nodes(self, partitions: Collection[str], *, gpus_only: bool) -> list[Entry]:
        return inventories.parse_slurm_nodes(await self._list("node"), partitions, gpus_only=gpus_only)

    async def _list(self, what: str) -> str:
        for version in self._versions:
            status, text = await _get(self._http, f"/slurm/{version}/{what}s")
            if status == 404:
                continue
            if status in (401, 403, 511):
                raise SourceError(f"slurmrestd refused the login (HTTP {status}); check user and token")
            if status != 200:
                raise SourceError(f"slurmrestd answered HTTP {status}; check slurmctld, and the token's expiry")
            self._versions.sort(key=version.__ne__)
            return text
        versions = ", ".join(self._versions)
        raise SourceError(f"{self._http.url} has no {what} list in {versions}; check url and api_version")

    async def _ask_drained(self) -> frozenset[str]:
        return slurm.parse_nodes_json((await _get(self._nodes_http, f"/slurm/{self._versions[0]}/nodes"))[1])

    async def offer(self) -> Offer:
        paths = (f"/slurm/{self._versions[0]}/{what}" for what in ("nodes", "reservations"))
        return slurm_offer.parse_json(*[(await _get(self._offer_http, path))[1] for path in paths])


async def _get(client: HttpClient, path: str) -> tuple[int, str]:
    # Each request has its own connection. The header `Connection: close` will not do: slurmrestd 22.05 then fails.
    async with aclosing(client):
        reply = await client.request(path)
    return reply.status, reply.body.decode(errors="replace")


SPEC = SourceSpec(
    name="slurm",
    summary="Reads jobs from Slurm's commands, or from slurmrestd.",
    under="jobs",
    settings=SlurmSettings,
    make=lambda settings, _: SlurmRest(settings) if settings.url else SlurmCommands(settings),
    first_aid="check that raild's user can run `squeue`, or reach slurmrestd with its token",
    meets=Need.JOBS,
)
