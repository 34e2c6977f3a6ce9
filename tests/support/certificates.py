"""Certificates for a port with TLS."""

import ipaddress
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta
from pathlib import Path

from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec


@dataclass(frozen=True)
class Certified:
    cert: Path
    key: Path
    fingerprint: str
    subject: x509.Name
    secret: ec.EllipticCurvePrivateKey


def certified(
    path: Path, signer: Certified | None = None, address: str = "127.0.0.1", days: int = 1
) -> Certified:
    """Without a signer it is its own authority, as `openssl req -x509` makes it."""
    secret, now = ec.generate_private_key(ec.SECP256R1()), datetime.now(UTC)
    subject = x509.Name([x509.NameAttribute(x509.NameOID.COMMON_NAME, path.name)])
    made = (
        x509.CertificateBuilder(
            signer.subject if signer else subject, subject, secret.public_key(), x509.random_serial_number()
        )
        .not_valid_before(now - timedelta(days=9))
        .not_valid_after(now + timedelta(days=days))
        .add_extension(x509.SubjectAlternativeName([x509.IPAddress(ipaddress.ip_address(address))]), False)
        .add_extension(x509.BasicConstraints(signer is None, None), True)
        .sign(signer.secret if signer else secret, hashes.SHA256())
    )
    cert, key, pem = path.with_suffix(".crt"), path.with_suffix(".key"), serialization.Encoding.PEM
    cert.write_bytes(made.public_bytes(pem))
    key.write_bytes(
        secret.private_bytes(pem, serialization.PrivateFormat.PKCS8, serialization.NoEncryption())
    )
    return Certified(cert, key, made.fingerprint(hashes.SHA256()).hex(":").upper(), subject, secret)
