"""Reading one small file out of a container."""

import io
import tarfile

from hud.eval.docker.engine.engine import Engine


async def fetch_file(engine: Engine, container: str, path: str) -> bytes:
    def fetch() -> bytes:
        chunks, _ = engine.api.get_archive(container, path)
        with tarfile.open(fileobj=io.BytesIO(b"".join(chunks))) as archive:
            content = archive.extractfile(archive.getmembers()[0])
            return content.read() if content else b""

    return await engine.call(fetch)
