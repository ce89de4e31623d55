"""An SNMP v3 user's keys for one agent, with their HMAC and cipher. pysnmp derives them from the passwords."""

import hmac
from functools import lru_cache
from typing import Any

from cryptography.hazmat.primitives.ciphers import Cipher, algorithms
from pyasn1.type.univ import OctetString
from pysnmp.entity import config

from raild.sources.snmp.settings import SnmpSettings

try:
    from cryptography.hazmat.decrepit.ciphers.modes import CFB
except ImportError:
    from cryptography.hazmat.primitives.ciphers.modes import CFB

AUTH = {
    "sha1": config.USM_AUTH_HMAC96_SHA,
    "sha224": config.USM_AUTH_HMAC128_SHA224,
    "sha256": config.USM_AUTH_HMAC192_SHA256,
    "sha384": config.USM_AUTH_HMAC256_SHA384,
    "sha512": config.USM_AUTH_HMAC384_SHA512,
}
# All are AES in CFB mode. They differ in the key's length, and in how they stretch a hash that is too short.
PRIVACY = {
    "aes128": config.USM_PRIV_CFB128_AES,
    "aes192": config.USM_PRIV_CFB192_AES_BLUMENTHAL,
    "aes256": config.USM_PRIV_CFB256_AES_BLUMENTHAL,
    "aes192c": config.USM_PRIV_CFB192_AES,
    "aes256c": config.USM_PRIV_CFB256_AES,
}


class Keys:
    def __init__(self, settings: SnmpSettings, engine_id: bytes) -> None:
        protocol, engine = AUTH[settings.auth_protocol], OctetString(engine_id)
        auth, privacy = config.AUTH_SERVICES[protocol], config.PRIV_SERVICES[PRIVACY[settings.privacy_protocol]]
        auth_key, privacy_key = master_keys(settings)
        self.digest_bytes: int = auth.digest_length
        self._hmac = hmac.new(bytes(auth.localize_key(auth_key, engine)), digestmod=settings.auth_protocol)
        self._aes = algorithms.AES(bytes(privacy.localize_key(protocol, privacy_key, engine)))

    def digest(self, message: bytes) -> bytes:
        # A copy spares OpenSSL the search for the algorithm, and the hashing of the key.
        signer = self._hmac.copy()
        signer.update(message)
        return signer.digest()[: self.digest_bytes]

    def cipher(self, boots: int, seconds: int, salt: bytes) -> Cipher[CFB]:
        return Cipher(self._aes, CFB(boots.to_bytes(4) + seconds.to_bytes(4) + salt))


@lru_cache(maxsize=256)
def master_keys(settings: SnmpSettings) -> list[Any]:
    """Each takes a megabyte of hashing, and is the same for every agent."""
    assert settings.password
    auth = config.AUTH_SERVICES[AUTH[settings.auth_protocol]]
    passwords = (settings.password, settings.privacy_password or settings.password)
    return [auth.hash_passphrase(password.get_secret_value().encode()) for password in passwords]
