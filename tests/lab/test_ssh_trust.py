"""Certificates and a jump host, against real sshd on loopback."""

import asyncio
import contextlib
import getpass
import os
import pickle
import signal
from pathlib import Path
from types import SimpleNamespace

import pytest
from pydantic import ValidationError

from raild.model.errors import OutOfSight, SourceError
from raild.sources.ssh import SshSettings, SshShell
from tests.lab.programs import Process, need, run, spare_port, wait_for

USER = getpass.getuser()


def new_key(path):
    for old in (path, path.with_suffix(".pub")):
        old.unlink(missing_ok=True)
    run("ssh-keygen", "-q", "-t", "ed25519", "-N", "", "-f", path)


def sign(path, principal, *options):
    run("ssh-keygen", "-q", "-s", path.parent / "ca", "-I", "test", "-n", principal, *options, f"{path}.pub")


@pytest.fixture(scope="module")
def hosts(tmp_path_factory):
    """Each has a certificate for 127.0.0.1 but `misnamed`, and takes only certificates. `closed` forwards nothing."""
    folder, (sshd, _) = tmp_path_factory.mktemp("trust"), need("sshd", "ssh-keygen")
    with contextlib.suppress(PermissionError):
        os.makedirs("/run/sshd", exist_ok=True)
    for name in ("ca", "other_ca"):
        new_key(folder / name)
        (folder / f"{name}_hosts").write_text(f"@cert-authority * {(folder / f'{name}.pub').read_text()}")
    found = SimpleNamespace(folder=folder, address={}, server={})
    with contextlib.ExitStack() as stack:
        for name in ("node", "misnamed", "jump", "closed"):
            new_key(key := folder / name)
            sign(key, "another" if name == "misnamed" else "127.0.0.1", "-h")
            found.address[name] = f"127.0.0.1:{spare_port()}"
            (folder / f"{name}.conf").write_text(
                f"ListenAddress {found.address[name]}\nHostKey {key}\nHostCertificate {key}-cert.pub\nPidFile none\n"
                f"StrictModes no\nAuthorizedKeysFile none\nTrustedUserCAKeys {folder}/ca.pub\nSetEnv HOME={folder}\n"
                f"AllowTcpForwarding {'no' if name == 'closed' else 'local'}\n"
            )
            found.server[name] = Process([sshd, "-D", "-e", "-f", folder / f"{name}.conf"], folder / f"{name}.log")
            stack.callback(found.server[name].stop)
        wait_for(lambda: all("Server listening" in server.output for server in found.server.values()), "sshd")
        yield found


def login(hosts, *options, **settings):
    new_key(hosts.folder / "id")
    sign(hosts.folder / "id", USER, *options)
    usual = {"user": USER, "key_file": "id", "certificate_file": "id-cert.pub", "known_hosts": "ca_hosts"}
    return SshSettings.model_validate(usual | settings, context=hosts.folder)


async def echo(address, settings):
    with contextlib.closing(SshShell(address, settings)) as shell:
        return (await shell.run("echo here")).output


async def test_a_certificate_and_its_key_are_renewed_on_disk(hosts):
    settings = pickle.loads(pickle.dumps(login(hosts, "-V", "-2h:-1h")))
    with pytest.raises(OutOfSight, match=r"id-cert.pub cannot be used \(certificate expired\)"):
        await echo(hosts.address["node"], settings)
    login(hosts, "-V", "-5m:+5m")
    assert await echo(hosts.address["node"], settings) == "here\n"


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"certificate_file": "id.pub"}, "is not an SSH certificate"),
        ({"key_file": "ca"}, "is the certificate of another key"),
        ({"jump": {"address": "a b"}}, "should be a host"),
    ],
)
def test_bad_settings(hosts, settings, message):
    with pytest.raises(ValidationError, match=message):
        login(hosts, **settings)


@pytest.mark.parametrize(("host", "trusted"), [("misnamed", "ca_hosts"), ("node", "other_ca_hosts")])
async def test_a_host_certificate_must_name_the_host_and_come_from_the_authority(hosts, host, trusted):
    with pytest.raises(SourceError, match=r"the host certificate of .* is refused"):
        await echo(hosts.address[host], login(hosts, known_hosts=trusted))


@pytest.mark.parametrize(
    ("jump", "trusted", "node", "error", "message"),
    [
        ("jump", "other_ca_hosts", "node", OutOfSight, "the jump host failed: the host certificate"),
        ("closed", "ca_hosts", "node", OutOfSight, "will not forward"),
        ("jump", "ca_hosts", "misnamed", SourceError, "^the host certificate"),
        ("jump", "ca_hosts", "off", SourceError, "^SSH to .* failed"),
    ],
)
async def test_who_is_to_blame_behind_a_jump_host(hosts, jump, trusted, node, error, message):
    settings = login(hosts, jump={"address": hosts.address[jump], "known_hosts": trusted})
    with pytest.raises(SourceError, match=message) as raised:
        await echo(hosts.address.get(node) or f"127.0.0.1:{spare_port()}", settings)
    assert type(raised.value) is error


def descendants(pid):
    children = map(int, Path(f"/proc/{pid}/task/{pid}/children").read_text().split())
    return [found for child in children for found in (child, *descendants(child))]


async def test_one_connection_carries_all_and_its_silence_hides_the_nodes(hosts, monkeypatch):
    monkeypatch.setattr("raild.sources.ssh_jump.SILENT_SECONDS", 1.5)
    jump = hosts.server["jump"]
    settings, logins = login(hosts, jump={"address": hosts.address["jump"]}), jump.output.count("Accepted")
    shells = [SshShell(hosts.address["node"], settings.model_copy()) for _ in range(3)]

    async def ask_all():
        return await asyncio.gather(*(shell.run("echo here") for shell in shells), return_exceptions=True)

    try:
        assert [reply.output for reply in await ask_all()] == ["here\n"] * 3
        assert jump.output.count("Accepted") == logins + 1
        for pid in (frozen := descendants(jump.popen.pid)):
            os.kill(pid, signal.SIGSTOP)
        try:
            # This is the shortest deadline of a sweep.
            async with asyncio.timeout(5):
                assert list(map(type, await ask_all())) == [OutOfSight] * 3
        finally:
            for pid in frozen:
                os.kill(pid, signal.SIGCONT)
        assert [reply.output for reply in await ask_all()] == ["here\n"] * 3
    finally:
        for shell in shells:
            shell.close()
