"""What a fork server does once, so that no workspace in its children has to do it on first use."""

import concurrent.futures.thread  # noqa: F401
import hashlib

from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey
from cryptography.hazmat.primitives.asymmetric.x25519 import X25519PrivateKey
from cryptography.hazmat.primitives.ciphers.aead import AESGCM

from hud.sandbox import bubblewrap
from hud.sandbox.mounts import default_system_mounts


def warm_up() -> None:
    """Have OpenSSL load what a login needs, and compile some patterns. No key is drawn, and none is kept."""
    signer = Ed25519PrivateKey.from_private_bytes(bytes(32))
    exchanger = X25519PrivateKey.from_private_bytes(bytes(32))
    signer.public_key().verify(signer.sign(b""), b"")
    exchanger.exchange(exchanger.public_key())
    AESGCM(bytes(16)).encrypt(bytes(12), b"", b"")
    hashlib.sha256()
    bubblewrap.command("", bubblewrap.Layout(default_system_mounts()), [])
