"""The `kubernetes:` section, and the way in that it leads to: a kubeconfig, or the pod's service account."""

import base64
import os
import re
import ssl
from functools import partial
from pathlib import Path
from typing import Annotated, Self

from pydantic import AfterValidator, BeforeValidator, PrivateAttr, ValidationInfo, model_validator

from raild.formats.schedulers import kubeconfig
from raild.formats.schedulers.kubeconfig import Cluster, Login, User
from raild.formats.text import decode_secret
from raild.formats.yaml_document import Section, refusal, refusing
from raild.model.errors import FormatError, SourceError
from raild.model.names import printable
from raild.sources.http import HttpClient
from raild.sources.kubernetes import ledger
from raild.sources.settings import RelativePath, credential_path, join_address
from raild.sources.tls import client_context, load_key_pair

SERVICE_ACCOUNT = Path("/var/run/secrets/kubernetes.io/serviceaccount")
MAX_FILE_BYTES = 8 << 20
"""The size of a kubeconfig, or of a file that it names."""


def _namespace(name: str) -> str:
    if not name or len(name) > 63 or name.strip("abcdefghijklmnopqrstuvwxyz0123456789-"):
        raise refusal("should be the name of a namespace: lower-case letters, digits and '-'")
    return name


def _config_map(text: str) -> str:
    if not re.fullmatch(r"[a-z0-9-]{1,63}/[a-z0-9][a-z0-9.-]{0,252}", text):
        raise refusal(f"should be a ConfigMap's namespace and name, such as {ledger.DEFAULT}")
    return text


def _one_or_several(value: object) -> object:
    return [name.strip() for name in value.split(",")] if isinstance(value, str) else value


class KubernetesSettings(Section):
    kubeconfig: RelativePath | None = None
    """The default is the files in `KUBECONFIG`, or else `~/.kube/config`, or else the pod's service account. raild
    takes a `token`, a `tokenFile` or a client certificate. It refuses `exec`, `auth-provider`, `username`, `as` and
    `proxy-url`."""
    context: str | None = None
    """The default is the `current-context`. The context's namespace is not used."""
    namespaces: Annotated[tuple[Annotated[str, AfterValidator(_namespace)], ...], BeforeValidator(_one_or_several)] = ()
    """Reads only these namespaces; the default is all. The `raild-jobs` role may then be bound by a RoleBinding in
    each."""
    drain_ledger: Annotated[str, AfterValidator(_config_map)] = ledger.DEFAULT
    """The ConfigMap, as `namespace/name`, in which the runs of `raild drain` share the breaker. They ask the daemon
    which it is."""
    _folder: Path = PrivateAttr(Path())
    # It counts when two sections are compared, so a reload notices another server or account in the same file.
    _as_loaded: Login | None = PrivateAttr(None)

    @model_validator(mode="after")
    def _usable(self, info: ValidationInfo) -> Self:
        self._folder = Path(info.context or ".")
        with refusing("kubeconfig" if self.kubeconfig else ""):
            self._as_loaded = self._login()
            self.client()
            self._headers(self._as_loaded)
        return self

    def client(self) -> HttpClient:
        """Make one from the files as they are now."""
        cluster, user = login = self._login()
        headers, keys = partial(self._headers, login), "certificate-authority and tls-server-name"
        return HttpClient(cluster.server, self._tls(cluster, user), headers, cluster.tls_server_name, trust_keys=keys)

    def _headers(self, login: Login) -> dict[str, str]:
        """A token file is read for each request, since it is replaced before its token expires."""
        cluster, user = login
        token = (self._text(user.token_file) if user.token_file else user.token).strip()
        if not (token.isascii() and token.isprintable()) or (user.token_file and not token):
            raise SourceError("the token should be one line, as `kubectl create token` prints it")
        # As with kubectl, no token goes out in the clear.
        return {"Authorization": f"Bearer {token}"} if token and cluster.server.startswith("https") else {}

    def _login(self) -> Login:
        usual = (os.environ.get("KUBECONFIG") or os.path.expanduser("~/.kube/config")).split(os.pathsep)
        paths = [self.kubeconfig] if self.kubeconfig else [Path(path) for path in usual if os.path.isfile(path)]
        host, port = os.environ.get("KUBERNETES_SERVICE_HOST"), os.environ.get("KUBERNETES_SERVICE_PORT", "")
        if not paths and host and port.isdecimal() and not self.context:
            cluster = {"server": f"https://{join_address(host, int(port))}", "certificate-authority": "ca.crt"}
            return Login(
                Cluster.model_validate(cluster, context=SERVICE_ACCOUNT),
                User.model_validate({"tokenFile": "token"}, context=SERVICE_ACCOUNT),
            )
        if not paths:
            raise SourceError(
                f"there is no kubeconfig at {printable(' or '.join(usual))}, and this is not a pod; "
                "give kubeconfig, as docs/kubernetes.md shows"
            )
        files, where = [], ""
        try:
            for path in paths:
                where = str(path)
                files.append(kubeconfig.parse(self._read(path), path.parent))
            where = ", ".join(map(str, paths))
            return kubeconfig.choose(files, self.context)
        except FormatError as error:
            raise SourceError(f"{where}: {error}") from None

    def _tls(self, cluster: Cluster, user: User) -> ssl.SSLContext:
        authority = self._pem(
            "certificate-authority", cluster.certificate_authority_data, cluster.certificate_authority
        )
        certificate = self._pem("client-certificate", user.client_certificate_data, user.client_certificate)
        key = self._pem("client-key", user.client_key_data, user.client_key)
        try:
            context = client_context(authority or None, verify=not cluster.insecure_skip_tls_verify)
        except (ssl.SSLError, ValueError):
            raise SourceError("the certificate-authority should hold certificates in PEM form") from None
        try:
            if certificate or key:
                load_key_pair(context, certificate, key)
        except ssl.SSLError:
            raise SourceError("the client-certificate and client-key should be a pair in PEM form") from None
        except OSError as error:
            raise SourceError(f"a client certificate needs a temporary folder: {error.strerror}") from None
        return context

    def _pem(self, key: str, inline: str, path: Path | None) -> str:
        if not inline:
            return self._text(path) if path else ""
        try:
            return base64.b64decode(inline).decode()
        except ValueError:
            raise SourceError(f"{key}-data should be base64; `kubectl config view` hides it without --raw") from None

    def _text(self, path: Path) -> str:
        try:
            return decode_secret(self._read(path))
        except FormatError as error:
            raise SourceError(f"{printable(str(path))}: {error}") from None

    def _read(self, path: Path) -> bytes:
        # People do paste a secret itself where its file should be named.
        name = printable(str(path)) if len(path.name) <= 64 and len(str(path)) <= 256 else "a file that it names"
        try:
            with credential_path(path, self._folder).open("rb") as file:
                data = file.read(MAX_FILE_BYTES + 1)
        except (OSError, ValueError) as error:
            raise SourceError(f"cannot read {name}: {getattr(error, 'strerror', 'not a path')}") from None
        if len(data) > MAX_FILE_BYTES:
            raise SourceError(f"{name} is larger than {MAX_FILE_BYTES >> 20} MB; check the path")
        return data
