"""The address with which the links in alerts begin. It must open on another machine than the daemon's."""

import contextlib
import fcntl
import ipaddress
import os
import socket
import struct
from pathlib import Path
from urllib.parse import urlsplit

from raild.config.main import Config
from raild.config.settings import DEFAULT_PORT
from raild.sources.settings import join_address, split_address

ROUTES = Path("/proc/net/route")
# This is from linux/sockios.h.
_SIOCGIFADDR = 0x8915
_FIX = "set external_url to the address at which people reach raild"


def default_host(config: Config) -> str:
    """Choose the host for links where there is no `external_url`. This may wait for the resolver."""
    host = split_address(config.settings.listen, DEFAULT_PORT)[0]
    if is_local(host) and not _is_wildcard(host):
        return host
    own = [_full_name(), *_addresses(), socket.gethostname()] if _is_wildcard(host) else [host]
    own = [name for name in own if name and not is_local(name)] or [socket.gethostname()]
    # A browser refuses any name that the certificate lacks.
    certified = _certified(config)
    usable = [name for name in own if _covers(certified, name)]
    usable += [name for name in certified if "*" not in name and not is_local(name)]
    return min(usable or own, key=_is_short)


def base(config: Config, host: str, port: int) -> str:
    return config.settings.external_url or f"{config.web.scheme}://{join_address(host, port)}"


def judge(config: Config) -> tuple[str, str | None]:
    """Return the base of the links, and why they may not open on a phone."""
    listening, port = split_address(config.settings.listen, DEFAULT_PORT)
    url = base(config, default_host(config), port)
    parts = urlsplit(url)
    host, closed = parts.hostname or "", is_local(listening) and not _is_wildcard(listening)
    # On another port, a proxy is taken to stand in front of raild.
    direct = parts.netloc.endswith(f":{port}")
    problems = {
        "they open only on this host; listen on another address, or set external_url to that of a proxy": (
            closed and is_local(host)
        ),
        f"they open only on this host; {_FIX}": is_local(host),
        "raild listens only on loopback, so nothing answers there unless a proxy does": direct and closed,
        f"raild serves {config.web.scheme} on that port": direct and parts.scheme != config.web.scheme,
        f"the certificate does not name {host}; {_FIX}": (
            direct and parts.scheme == "https" and not _covers(_certified(config), host)
        ),
        f"they open only inside Kubernetes; {_FIX}": host.endswith((".svc", ".cluster.local"))
        or (not config.settings.external_url and "KUBERNETES_SERVICE_HOST" in os.environ),
        f"a phone may not resolve a name that has no domain; {_FIX}": _is_short(host),
    }
    return url, next((problem for problem, found in problems.items() if found), None)


def is_local(host: str) -> bool:
    """Say whether the name leads each machine to itself."""
    try:
        return ipaddress.ip_address(host).is_loopback or _is_wildcard(host)
    except ValueError:
        return not host or "localhost" in host.lower().split(".")


def _is_wildcard(host: str) -> bool:
    return host in ("", "0.0.0.0", "::")


def _is_short(host: str) -> bool:
    return "." not in host and ":" not in host


def _full_name() -> str:
    name = socket.gethostname()
    with contextlib.suppress(OSError, UnicodeError):
        name = name if "." in name else socket.getaddrinfo(name, None, flags=socket.AI_CANONNAME)[0][3]
    # Installers give this domain to a host that has none.
    return "" if name.endswith(".localdomain") else name


def _addresses() -> list[str]:
    """Return the IPv4 address of each interface that has a route, with that of the default route first."""
    found = []
    with contextlib.suppress(OSError), socket.socket(type=socket.SOCK_DGRAM) as handle:
        routes = [line.split() for line in ROUTES.read_text().splitlines()[1:]]
        # The eighth column is the mask, and the seventh the metric.
        for name in dict.fromkeys(r[0] for r in sorted(routes, key=lambda r: (int(r[7], 16) != 0, int(r[6])))):
            with contextlib.suppress(OSError):
                answer = fcntl.ioctl(handle, _SIOCGIFADDR, struct.pack("256s", name.encode()))
                found.append(socket.inet_ntoa(answer[20:24]))
    return [address for address in found if not ipaddress.ip_address(address).is_link_local]


def _certified(config: Config) -> list[str]:
    """Return the names and addresses in the daemon's certificate."""
    if not (tls := config.web.settings.tls_server_config):
        return []
    from cryptography import x509

    try:
        extensions = x509.load_pem_x509_certificate(tls.cert.encode()).extensions
        names = extensions.get_extension_for_class(x509.SubjectAlternativeName).value
    except (ValueError, x509.ExtensionNotFound):
        return []
    return [
        *map(str.lower, names.get_values_for_type(x509.DNSName)),
        *map(str, names.get_values_for_type(x509.IPAddress)),
    ]


def _covers(certified: list[str], host: str) -> bool:
    return host.lower() in certified or f"*.{host.lower().partition('.')[2]}" in certified
