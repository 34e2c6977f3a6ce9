"""Print the files with which this Python and one distribution run on any Linux, by their names there.

It runs as a script, in the Python that has the distribution. The arguments are its name, and then the
distributions and folders to leave out.
"""

import compileall
import json
import re
import subprocess
import sys
import sysconfig
from collections.abc import Iterator
from contextlib import suppress
from importlib import metadata, util
from pathlib import Path

_UNUSED = {
    "site-packages",
    "dist-packages",
    "test",
    "idlelib",
    "tkinter",
    "ensurepip",
    "lib2to3",
    "turtledemo",
}
_LIBRARY = re.compile(r"^\s*(?:(\S+) => )?(/\S+) \(0x", re.MULTILINE)


def distributions(requirement: str, left_out: list[str], seen: set[str]) -> Iterator[metadata.Distribution]:
    """Yield the one that a requirement names, and those that are installed of all that it needs."""
    wanted = re.match(r"([\w.-]+)\s*(?:\[(.*?)\])?", requirement)
    assert wanted is not None
    name, extras = re.sub(r"[-_.]+", "-", wanted[1]).lower(), re.findall(r"[\w.-]+", wanted[2] or "")
    if name in left_out or (key := f"{name}{extras}") in seen:
        return
    seen.add(key)
    yield (found := metadata.distribution(name))
    for other in found.requires or ():
        if not (extra := re.search(r"extra == ['\"](.*?)['\"]", other)) or extra[1] in extras:
            with suppress(metadata.PackageNotFoundError):  # It is for another system.
                yield from distributions(other, left_out, seen)


def sources(name: str, left_out: list[str]) -> Iterator[tuple[str, Path]]:
    """Yield each file by its name in the standard library's folder."""
    top = Path(sysconfig.get_path("stdlib"))
    for entry in top.iterdir():
        if entry.name not in _UNUSED and not entry.name.startswith("config-"):
            yield from (
                (str(it.relative_to(top)), it) for it in (entry.rglob("*") if entry.is_dir() else [entry])
            )
    for found in distributions(name, left_out, set()):
        for file in found.files or ():
            if ".." not in file.parts and not str(file).startswith(tuple(f"{it}/" for it in left_out)):
                yield f"site-packages/{file}", Path(str(file.locate()))


def main(name: str, *left_out: str) -> None:
    folder = f"{sys.platlibdir}/python{sys.version_info.major}.{sys.version_info.minor}"
    files = {"bin/python": Path(sys.executable).resolve()}
    for inside, path in sources(name, list(left_out)):
        if path.is_file() and "__pycache__" not in path.parts:
            files[f"{folder}/{inside}"] = path
            # Otherwise each rollout would compile it all again.
            if path.suffix == ".py" and compileall.compile_file(path, quiet=2):
                files[util.cache_from_source(f"{folder}/{inside}")] = Path(util.cache_from_source(str(path)))
    programs = [files["bin/python"], *(it for it in files.values() if it.suffix == ".so")]
    listed = subprocess.run(["ldd", *programs], capture_output=True, text=True, check=False).stdout
    own = {it.resolve() for it in programs}
    for needed, path in _LIBRARY.findall(listed):
        if Path(path).resolve() not in own and "site-packages" not in path:
            files[f"libraries/{Path(needed).name if needed and '/' not in needed else 'loader'}"] = Path(path)
    print(json.dumps({name: str(path) for name, path in files.items()}))


if __name__ == "__main__":
    main(*sys.argv[1:])
