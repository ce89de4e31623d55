"""The `ssh:` section: who raild logs in as, and which hosts it trusts."""

import contextlib
import functools
import os
from pathlib import Path
from typing import Any, Self

import asyncssh
from asyncssh.public_key import CERT_TYPE_USER
from pydantic import ModelWrapValidatorHandler, PrivateAttr, SecretStr, ValidationInfo, model_validator

from raild.formats.text import decode_secret
from raild.formats.yaml_document import refusal, refusing
from raild.model.errors import FormatError, OutOfSight, SourceError
from raild.model.names import printable
from raild.sources.files import read_file
from raild.sources.known_hosts import KnownHosts
from raild.sources.settings import RelativePath, SectionWithSecrets, split_address

CONNECT_SECONDS = 10
_STOCK_KNOWN_HOSTS = ("~/.ssh/known_hosts", "/etc/ssh/ssh_known_hosts")


class Login(SectionWithSecrets):
    secrets = ("key", "passphrase", "password")

    user: str | None = None
    """The account. The default is the name of raild's own."""
    key: SecretStr | None = None
    """The private key, usually given as `key_file`. The default is the keys in `~/.ssh`."""
    passphrase: SecretStr | None = None
    """The key's passphrase."""
    certificate_file: RelativePath | None = None
    """The key's OpenSSH certificate. It and `key_file` are read again at each login, so both may be renewed."""
    password: SecretStr | None = None
    """The account's password."""
    known_hosts: RelativePath | None = None
    """The hosts' public keys, or their authority as `@cert-authority`. It is read again when the file changes. The
    default is the user's file and the system's."""

    _key_file: Path | None = PrivateAttr(None)

    @model_validator(mode="wrap")
    @classmethod
    def _usable(cls, data: Any, validate: ModelWrapValidatorHandler[Self], info: ValidationInfo) -> Self:
        login = validate(data)
        if isinstance(data, dict) and data.get("key_file") and login.certificate_file:
            login._key_file = Path(info.context or ".", os.path.expanduser(str(data["key_file"])))
        try:
            if login.key:
                _private_key(login.key, login.passphrase)
        except (ValueError, asyncssh.KeyEncryptionError):
            raise refusal(
                "the key is not an SSH private key, or needs its passphrase; a path goes under key_file"
            ) from None
        if login.certificate_file and not login.key:
            raise refusal("needs key_file, the key that it certifies", "certificate_file")
        with refusing("certificate_file"):
            login._certified()
        with refusing("known_hosts"):
            login.host_keys()
        return login

    def host_keys(self) -> asyncssh.SSHKnownHosts:
        stock = [path for path in map(os.path.expanduser, _STOCK_KNOWN_HOSTS) if os.path.exists(path)]
        paths = [self.known_hosts] if self.known_hosts else list(map(Path, stock))
        try:
            return _known_hosts(tuple((path, path.stat().st_mtime_ns) for path in paths))
        except OSError as error:
            raise SourceError(f"cannot read {error.filename} ({error.strerror}); make it with ssh-keyscan") from None
        except ValueError:
            raise SourceError(f"{paths[0]} is not a known_hosts file; make it with ssh-keyscan") from None

    def _certified(self) -> tuple[asyncssh.SSHKey, asyncssh.SSHCertificate] | None:
        """Return the key and its certificate as they are now. Some authorities issue a new key each time."""
        if not (self.key and (path := self.certificate_file)):
            return None
        try:
            certificate = asyncssh.import_certificate(read_file(path))
        except OSError as error:
            raise OutOfSight(f"cannot read {path} ({error.strerror})") from None
        except ValueError:
            raise OutOfSight(f"{path} is not an SSH certificate, such as id_ed25519-cert.pub") from None
        keys = [_private_key(self.key, self.passphrase)]
        # Under systemd, the key may be readable only as the credential that it was at the start.
        with contextlib.suppress(OSError, ValueError, FormatError, asyncssh.KeyEncryptionError):
            if self._key_file:
                keys.append(_private_key(SecretStr(decode_secret(read_file(self._key_file)).strip()), self.passphrase))
        for key in keys:
            if key.public_data == certificate.key.public_data:
                return key, certificate
        raise OutOfSight(f"{path} is the certificate of another key, or raild may not read the renewed key")

    async def connect(
        self, host: str, port: int, tunnel: asyncssh.SSHClientConnection | None = None
    ) -> asyncssh.SSHClientConnection:
        default_keys = None if self.password else ()
        return await asyncssh.connect(
            host,
            port,
            tunnel=tunnel,
            # A ProxyCommand or a forwarding in ~/.ssh/config must not change what raild does.
            config=None,
            username=self.user or (),
            client_keys=[self._certified() or _private_key(self.key, self.passphrase)] if self.key else default_keys,
            password=self.password.get_secret_value() if self.password else None,
            known_hosts=self.host_keys(),
            x509_trusted_certs=None,
            agent_path=None,
            gss_host=None,
            connect_timeout=CONNECT_SECONDS,
            # AES-GCM first: it costs a quarter less than ChaCha20 here.
            encryption_algs="^aes128-gcm@openssh.com",
        )

    def explain(self, error: OSError | asyncssh.Error, where: str, section: str = "ssh") -> SourceError:
        if isinstance(error, asyncssh.HostKeyNotVerifiable):
            if "certificate" in error.reason.lower() or "CA key" in error.reason:
                return SourceError(
                    f"the host certificate of {where} is refused ({printable(error.reason)}); check its dates, that "
                    "it names the host as raild addresses it, and the @cert-authority line in known_hosts"
                )
            return SourceError(
                f"the host key of {where} is not the one in known_hosts, is not there, or is revoked; "
                "verify it, then add it with ssh-keyscan"
            )
        if not isinstance(error, asyncssh.PermissionDenied):
            return SourceError(f"SSH to {where} failed: {printable(str(error)) or 'timed out'}")
        if not (certified := self._certified()):
            return SourceError(f"{where} refused the login; check {section}.user and its key or password")
        try:
            if isinstance(certified[1], asyncssh.public_key.SSHOpenSSHCertificate):
                certified[1].validate(CERT_TYPE_USER, None)
        except ValueError as reason:
            return OutOfSight(f"{self.certificate_file} cannot be used ({str(reason).lower()}); renew it")
        return SourceError(
            f"{where} refused the certificate; check {section}.user, its principals, and TrustedUserCAKeys"
        )


class JumpSettings(Login):
    address: str
    """The jump host, as `host` or `host:port`. If this section gives no key or password, the outer one's are used,
    and likewise for `user` and `known_hosts`."""

    @model_validator(mode="after")
    def _check_address(self) -> Self:
        with refusing("address"):
            if not split_address(self.address, 22)[0]:
                raise FormatError("names no host; give host or host:port")
        return self


class SshSettings(Login):
    jump: JumpSettings | None = None
    """A host to connect through, as with `ssh -J`. One connection to it carries all the others."""

    def jump_login(self, jump: JumpSettings) -> Login:
        owner = jump if jump.key or jump.password else self
        shared = {"user": jump.user or self.user, "known_hosts": jump.known_hosts or self.known_hosts}
        return owner.model_copy(update=shared)


@functools.lru_cache(maxsize=16)
def _private_key(key: SecretStr, passphrase: SecretStr | None) -> asyncssh.SSHKey:
    return asyncssh.import_private_key(key.get_secret_value(), passphrase.get_secret_value() if passphrase else None)


@functools.lru_cache(maxsize=16)
def _known_hosts(files: tuple[tuple[Path, int], ...]) -> asyncssh.SSHKnownHosts:
    """Parse the files once for each change, not once for each of a thousand nodes."""
    return KnownHosts(path for path, _ in files)
