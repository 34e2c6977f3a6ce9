"""Unpacking one layer, and checking it against its digest."""

import gzip
import hashlib
import io
import subprocess
import sys
import tarfile
import tempfile
import threading
import time
import zlib
from contextlib import suppress
from pathlib import Path
from typing import IO

from hud._process.watchdog import basic_variables
from hud.eval.containers.errors import EngineError
from hud.eval.native.engine import as_engines_root
from hud.eval.native.images.image import BadImageError
from hud.eval.native.machine import ADDRESS, HOST_NAME, NAME_SERVER
from hud.sandbox.local import PATH

_CHUNK_BYTES = 1024**2
_GZIP, _ZSTD = b"\x1f\x8b", b"\x28\xb5\x2f\xfd"
_OWN_FILES = {
    ".dockerenv": "",  # Scripts take it for the sign of any container.
    "etc/hostname": f"{HOST_NAME}\n",
    "etc/hosts": f"127.0.0.1\tlocalhost\n::1\tlocalhost ip6-localhost ip6-loopback\n{ADDRESS}\t{HOST_NAME}\n",
    "etc/resolv.conf": f"nameserver {NAME_SERVER}\n",
}
# Longer than a tick of the clock that stamps files.
_TICK_SECONDS = 0.02


def unpack(stored: IO[bytes], digest: str, folder: Path, stop: threading.Event) -> int:
    """Unpack a layer's archive into a new folder, and give its size. This blocks until then, or `stop`."""
    import zstandard

    folder.mkdir()
    found, script = hashlib.sha256(), str(Path(__file__).with_name("unpacker.py"))
    with tempfile.TemporaryFile() as printed:
        argv = [sys.executable, "-I", "-S", "-Xutf8", script, str(folder)]
        with as_engines_root(argv, basic_variables(), printed) as process:
            assert process.stdin is not None
            try:
                content = _decompressed(stored)
                while (chunk := content.read(_CHUNK_BYTES)) and not stop.is_set():
                    found.update(chunk)
                    with suppress(BrokenPipeError):  # A wrong digest says more than its complaint.
                        process.stdin.write(chunk)
            except (EOFError, gzip.BadGzipFile, zlib.error, zstandard.ZstdError) as error:
                raise BadImageError(f"its layer {digest[7:19]} is damaged: {error}") from None
            finally:
                with suppress(BrokenPipeError):
                    process.stdin.close()
        printed.seek(0)
        words = printed.read().decode(errors="replace").strip()
    if f"sha256:{found.hexdigest()}" != digest:
        raise BadImageError(f"its layer {digest[7:19]} does not match its digest")
    if process.returncode or not words.isdecimal():
        raise EngineError(f"its layer {digest[7:19]} could not be unpacked: {words[-500:]}")
    # A crash must not leave a layer whose files are empty.
    subprocess.run(["sync", "-f", str(folder)], check=True, env={"PATH": PATH})
    # A sandbox tells its own changes from its image's files by their time.
    time.sleep(_TICK_SECONDS)
    return int(words)


def own_layer() -> tuple[str, bytes]:
    """Give the digest and the archive of the layer that lies on every image, as Docker's own files do."""
    packed = io.BytesIO()
    with tarfile.open(fileobj=packed, mode="w") as archive:
        for name in ("dev", "etc", "proc", "sys"):
            folder = tarfile.TarInfo(name)
            folder.type, folder.mode = tarfile.DIRTYPE, 0o755
            archive.addfile(folder)
        for name, text in _OWN_FILES.items():
            file = tarfile.TarInfo(name)
            file.size = len(text)
            archive.addfile(file, io.BytesIO(text.encode()))
        mounts = tarfile.TarInfo("etc/mtab")
        mounts.type, mounts.linkname = tarfile.SYMTYPE, "/proc/mounts"
        archive.addfile(mounts)
    return f"sha256:{hashlib.sha256(packed.getvalue()).hexdigest()}", packed.getvalue()


def _decompressed(stored: IO[bytes]) -> IO[bytes] | gzip.GzipFile:
    """An archive of `docker save` doesn't say how its layers are compressed."""
    import zstandard

    start = stored.read(4)
    stored.seek(0)
    if start.startswith(_GZIP):
        return gzip.GzipFile(fileobj=stored)
    return (
        zstandard.ZstdDecompressor().stream_reader(stored, read_across_frames=True)
        if start == _ZSTD
        else stored
    )
