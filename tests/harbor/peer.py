"""Running Harbor itself, as a black box."""

import fcntl
import json
from pathlib import Path

from tests.support.programs import ROOT, require_program, succeed, uv

_HOME = ROOT / ".tools/harbor"


def installed() -> Path:
    """Give the folder of Harbor's own environment, which is made on first use. It needs Python 3.12."""
    _HOME.parent.mkdir(exist_ok=True)
    with (_HOME.parent / "harbor.lock").open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        if not (_HOME / "ready").exists():
            micromamba = require_program("micromamba", install="see https://mamba.readthedocs.io")
            succeed(
                micromamba, "create", "-yq", "-p", _HOME, "-c", "conda-forge", "python=3.12", "docker-compose"
            )
            python = _HOME / "bin/python"
            succeed(
                uv(),
                "pip",
                "install",
                "--no-config",
                "--compile-bytecode",
                "--python",
                python,
                "harbor==0.26.0",
            )
            (_HOME / "ready").touch()
    return _HOME


def harbor(tasks: Path, agent: str, folder: Path, *flags: str) -> list[dict]:
    """Run a folder of tasks with its files in `folder`, and give each trial's result.json."""
    home, plugins = installed(), folder / "docker/cli-plugins"
    plugins.mkdir(parents=True)
    (plugins / "docker-compose").symlink_to(next(home.rglob("docker-compose")).resolve())
    env = {
        "HARBOR_TELEMETRY": "0",
        "LITELLM_LOCAL_MODEL_COST_MAP": "True",
        "DOCKER_CONFIG": str(plugins.parent),
    }
    succeed(
        home / "bin/harbor", "run", "-p", tasks, "-a", agent, "-o", folder / "jobs", "-y", *flags, env=env
    )
    return [json.loads(it.read_text()) for it in folder.glob("jobs/*/*/result.json")]
