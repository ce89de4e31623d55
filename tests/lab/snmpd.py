"""A real snmpd on loopback, with a v3 user for each pair of protocols."""

import socket

from raild.sources.snmp.settings import SnmpSettings
from tests.lab.programs import Process, need, wait_for

COMMUNITY, PASSWORD, PRIVACY_PASSWORD = "community-Bn4", "password-Tw8", "privacy-Hs2"
# By raild's name, net-snmp's.
AUTH = {"sha1": "SHA", "sha224": "SHA-224", "sha256": "SHA-256", "sha384": "SHA-384", "sha512": "SHA-512"}
PRIVACY = {"aes128": "AES", "aes192": "AES-192", "aes256": "AES-256", "aes192c": "AES-192-C", "aes256c": "AES-256-C"}
USERS = [f"{auth}-{privacy}" for auth in AUTH for privacy in PRIVACY]


def login(name, **changes):
    """The settings for one of USERS, or for "v2c"."""
    if name == "v2c":
        return SnmpSettings(**{"community": COMMUNITY} | changes)
    auth, privacy = name.split("-")
    settings = {"version": "3", "user": name, "auth_protocol": auth, "privacy_protocol": privacy}
    return SnmpSettings(**settings | {"password": PASSWORD, "privacy_password": PRIVACY_PASSWORD} | changes)


class Snmpd:
    def __init__(self, folder, users=USERS):
        need("snmpd")
        self.folder = folder
        with socket.socket(type=socket.SOCK_DGRAM) as spare:
            spare.bind(("127.0.0.1", 0))
            self.address = f"127.0.0.1:{spare.getsockname()[1]}"
        self._lines = [f"agentaddress udp:{self.address}", f"rocommunity {COMMUNITY}", "sysName lab"]
        for user in users:
            auth, privacy = user.split("-")
            self._lines += [f"createUser {user} {AUTH[auth]} {PASSWORD} {PRIVACY[privacy]} {PRIVACY_PASSWORD}"]
            self._lines += [f"rouser {user} priv"]

    def __enter__(self):
        self.start()
        return self

    def __exit__(self, *_):
        self.process.stop()

    def start(self, *lines):
        configuration, log = self.folder / "snmpd.conf", self.folder / "snmpd.log"
        configuration.write_text("\n".join([*lines, *self._lines, ""]))
        log.unlink(missing_ok=True)
        environment = {"SNMP_PERSISTENT_DIR": str(self.folder / "state"), "MIBS": ""}
        self.process = Process(["snmpd", "-f", "-C", "-c", configuration, "-Le", "-I", "-smux"], log, environment)
        wait_for(lambda: "NET-SNMP version" in self.process.output, "snmpd")
