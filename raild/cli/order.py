"""This module hands a request to the daemon through its state directory, and waits for the answer."""

import contextlib
import getpass
import json
import os
import secrets
import socket
import time
from pathlib import Path
from typing import Any

from raild.cli.client import TIMEOUT_SECONDS, ask
from raild.model.errors import RaildError
from raild.model.maintenance import INBOX_VERSION

# A request that the daemon has taken gets this long. On a large fabric it shares the processor with the polls.
WORK_SECONDS = 120


def daemon_url(url: str, config: Path | None) -> str:
    """Return where the daemon of a configuration listens, if one is given."""
    if config is None:
        return url
    from raild.config.main import load
    from raild.config.settings import DEFAULT_PORT
    from raild.sources.settings import split_address

    loaded = load(config)
    host, port = split_address(loaded.settings.listen, DEFAULT_PORT)
    if loaded.web.scheme == "https" and host in ("", "0.0.0.0", "::"):
        # A certificate seldom names the loopback address.
        return loaded.settings.external_url or f"https://{socket.getfqdn()}:{port}"
    host = {"": "127.0.0.1", "0.0.0.0": "127.0.0.1", "::": "::1"}.get(host, host)
    return f"{loaded.web.scheme}://{f'[{host}]' if ':' in host else host}:{port}"


def order(url: str, action: str, target: str, **fields: object) -> Any:
    inbox = ask(url, "inbox")
    folder = Path(inbox["folder"])
    draft = folder / f"{time.time_ns()}-{secrets.token_hex(4)}.draft"
    request, answer = draft.with_suffix(".request"), draft.with_suffix(".answer")
    body = {
        "version": INBOX_VERSION,
        "daemon": inbox["daemon"],
        "action": action,
        "target": target,
        "user": user_name(),
    }
    try:
        # The folder is the daemon's, so root must not follow a link that it finds there.
        with draft.open("x") as file:
            json.dump(body | fields, file)
            os.fchmod(file.fileno(), 0o644)
            # Newer systemd maps the folder's owner to the service's user, who may be unable to remove a file of root's.
            with contextlib.suppress(OSError):
                os.fchown(file.fileno(), folder.stat().st_uid, folder.stat().st_gid)
        draft.replace(request)
    except OSError as error:
        raise RaildError(
            f"cannot write in {folder}: {error.strerror}; run this on the daemon's host, as root or as its user"
        ) from None
    try:
        began = time.monotonic()
        while not answer.exists():
            if time.monotonic() - began > (TIMEOUT_SECONDS if request.exists() else WORK_SECONDS):
                done = "so nothing was changed" if request.exists() else "though it took the request; see its log"
                raise RaildError(f"the daemon did not answer in {folder}, {done}")
            time.sleep(0.05)
        document = json.loads(answer.read_text())
    finally:
        request.unlink(missing_ok=True)
        answer.unlink(missing_ok=True)
    if "error" in document:
        raise RaildError(document["error"])
    return document


def user_name() -> str:
    try:
        return os.environ.get("SUDO_USER") or getpass.getuser()
    except (KeyError, OSError):
        return str(os.getuid())
