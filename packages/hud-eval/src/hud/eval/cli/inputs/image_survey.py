"""Finding out what an image serves by running it. None of its code runs on the host."""

import asyncio
import base64
import json
import logging
import re
import tempfile
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from hud.clients.client import connect
from hud.eval.containers.images.image import Image
from hud.eval.docker.containers.container import running
from hud.eval.docker.engine.engine import Engine
from hud.eval.docker.engine.fetching import fetch_file
from hud.eval.docker.images import rows_script
from hud.eval.docker.images.record import Record, RecordedCapability, RecordedTemplate
from hud.eval.providers.docker import DockerRuntime
from hud.eval.task_files import read_rows
from hud.protocol.task import Task

logger = logging.getLogger("hud.eval")

_SECONDS = 120
_ROWS_FILE = "/tmp/hud-rows.json"
_SERVED = re.compile(r"(?:\bserve|hud\.environment\.server)\s(?:.*?\s)??([^\s'\"]+\.py)\b")


async def ask_server(image: str, port: int, variables: Mapping[str, str]) -> Record:
    """Serve an image just as a rollout would, and record its templates and capabilities."""
    provider = DockerRuntime(image, port=port, env_vars=dict(variables))
    async with (
        provider(Task(env="environment", id="survey")) as runtime,
        connect(runtime, _SECONDS) as client,
    ):
        listing = await asyncio.wait_for(client.list_tasks(), _SECONDS)
        manifest = client.manifest
    return Record(
        name=manifest.server_info.name,
        version=manifest.server_info.version,
        port=port,
        templates=[RecordedTemplate.model_validate(entry) for entry in listing],
        capabilities=[
            RecordedCapability(name=it.name, protocol=it.protocol, isolation=it.params.get("isolation"))
            for it in manifest.bindings
        ],
    )


async def with_own_rows(engine: Engine, image: Image, record: Record, variables: Mapping[str, str]) -> Record:
    """Add the image's `tasks`. It is of use without them, so a failure here is only a warning."""
    try:
        found = await _find_rows(engine, image, variables)
        with tempfile.TemporaryDirectory() as folder:
            for name, data in found["files"].items():
                Path(folder, Path(name).name).write_bytes(base64.b64decode(data))
            if len(files := list(Path(folder).iterdir())) > 1:
                raise ValueError(f"it has both {' and '.join(sorted(found['files']))}")
            try:
                tasks = read_rows(files[0], env=record.signatures).tasks if files else []
            except Exception as error:
                raise ValueError(str(error).replace(f"{folder}/", "")) from None
    except (OSError, RuntimeError, ValueError) as error:
        logger.warning("The image's own tasks could not be read: %s", error)
        return record
    rows = found["rows"] or [task.model_dump(mode="json", exclude_none=True) for task in tasks]
    return record.model_copy(update={"tasks": rows})


async def _find_rows(engine: Engine, image: Image, variables: Mapping[str, str]) -> dict[str, Any]:
    command = " ".join([*(image.config.get("Entrypoint") or ()), *(image.config.get("Cmd") or ())])
    served = match[1] if (match := _SERVED.search(command)) else "env.py"
    config = {
        "Entrypoint": ["python3", "-c", Path(rows_script.__file__).read_text()],
        "Cmd": [served, _ROWS_FILE],
        "Env": [f"{name}={value}" for name, value in variables.items()],
    }
    async with running(engine, image, config) as container:
        if (exit := await container.wait(_SECONDS)) is None:
            raise TimeoutError(f"importing {served} took more than {_SECONDS} s")
        if exit.code != 0:
            raise ValueError(container.output().strip().rpartition("\n")[2] or str(exit))
        return dict(json.loads(await fetch_file(engine, container.name, _ROWS_FILE)))
