"""This host's own distributions, packed into wheels again, wherever they were installed from."""

import base64
import hashlib
import io
import json
import re
import zipfile
from collections.abc import Mapping
from importlib.metadata import Distribution
from pathlib import Path
from typing import Any

EXTENSION = "hud/transport/_native.abi3.so"

_ELF_MACHINES = {21: "ppc64le", 22: "s390x", 62: "x86_64", 183: "aarch64", 243: "riscv64"}
_OLDEST_GLIBC = 17
_OF_THE_INSTALLER = re.compile(r"INSTALLER|RECORD|REQUESTED|WHEEL|direct_url\.json|uv_\w+\.json|sboms/.*")


def origin(distribution: Distribution) -> dict[str, Any]:
    """Return the installer's note of where a distribution came from (PEP 610). It is empty for an index."""
    return dict(json.loads(distribution.read_text("direct_url.json") or "{}"))


def contents(distribution: Distribution) -> dict[str, bytes]:
    """Return the files of a distribution's wheel. An editable install gives the checkout as it is now."""
    if distribution.files is None:
        raise FileNotFoundError(f"{distribution.name} was installed with no list of its files")
    files: dict[str, bytes] = {}
    for entry in distribution.files:
        top, _, rest = str(entry).partition("/")
        if entry.suffix == ".pth":
            root = Path(entry.read_text().strip())
            files |= {str(path.relative_to(root)): path.read_bytes() for path in _sources(root)}
        elif top.endswith(".dist-info") and _OF_THE_INSTALLER.fullmatch(rest):
            continue
        elif top != ".." and entry.suffix != ".pyc":
            files[str(entry)] = entry.read_binary()
    return files


def linux_platform(extension: bytes) -> str | None:
    """The widest platform tag that is true of this library, or None if it is not for Linux."""
    machine = _ELF_MACHINES.get(
        int.from_bytes(extension[18:20], "little" if extension[5:6] == b"\1" else "big")
    )
    if not extension.startswith(b"\x7fELF") or not machine:
        return None
    if versions := re.findall(rb"\0GLIBC_2\.(\d+)", extension):
        return f"manylinux_2_{max(_OLDEST_GLIBC, *map(int, versions))}_{machine}"
    return f"musllinux_1_2_{machine}"


def pack(files: Mapping[str, bytes], tag: str) -> tuple[str, bytes]:
    """Make a wheel's name and bytes. The same files give the same bytes, so that Docker's cache holds."""
    info = next(name for name in files if name.endswith(".dist-info/METADATA")).removesuffix("/METADATA")
    is_pure = str(tag.endswith("-any")).lower()
    header = f"Wheel-Version: 1.0\nGenerator: hud\nRoot-Is-Purelib: {is_pure}\nTag: {tag}\n"
    entries = dict(sorted({**files, f"{info}/WHEEL": header.encode()}.items()))
    record = [f'"{name}",sha256={_digest(data)},{len(data)}\n' for name, data in entries.items()]
    entries[f"{info}/RECORD"] = "".join([*record, f"{info}/RECORD,,\n"]).encode()
    buffer = io.BytesIO()
    with zipfile.ZipFile(buffer, "w") as wheel:
        for name, data in entries.items():
            entry = zipfile.ZipInfo(name)
            entry.external_attr = 0o100644 << 16
            wheel.writestr(entry, data, zipfile.ZIP_DEFLATED, compresslevel=1)
    return f"{info.removesuffix('.dist-info')}-{tag}.whl", buffer.getvalue()


def _sources(root: Path) -> list[Path]:
    wanted = (".py", ".pyi", ".typed", ".json", ".so")
    return [path for path in (root / "hud").rglob("*") if path.suffix in wanted and path.is_file()]


def _digest(data: bytes) -> str:
    return base64.urlsafe_b64encode(hashlib.sha256(data).digest()).rstrip(b"=").decode()
