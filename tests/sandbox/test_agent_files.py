import os
import sys
import tempfile
from pathlib import Path

from hud.sandbox.agent_files import AgentFiles
from tests.support.programs import succeed


def test_too_many_files_crowd_out_neither_their_neighbours_nor_deeper_work(tmp_path, write):
    for name in ["answer", "src/deep/work", *(f"junk/{number}" for number in range(50))]:
        write(f"top/{name}", "x")
    files = AgentFiles(1000, max_entries=20)
    paths = [str(entry.path) for entry in files.walk(tmp_path / "top")]
    assert {"answer", "src/deep/work"} <= set(paths) and len(paths) <= 21
    assert files.left_out.summary() == ["'junk': some of its files, since there are too many"]


def test_a_file_that_shrinks_gives_the_size_that_it_had(write):
    file = write("answer", "1234")
    for entry in AgentFiles(1000).walk(file):
        os.truncate(file, 2)
        data = entry.content.read()
    assert data == b"12\0\0"


def test_a_folder_that_becomes_a_link_is_not_followed(tmp_path, write):
    write("top/a/b/mine", "")
    write("secrets/b/expected", "")
    files, paths = AgentFiles(1000), []
    for entry in files.walk(tmp_path / "top"):
        paths.append(str(entry.path))
        if paths[-1] == "a/b":
            (tmp_path / "top/a").rename(tmp_path / "moved")
            (tmp_path / "top/a").symlink_to(tmp_path / "secrets")
    assert (paths, list(map(str, files.left_out))) == ([".", "a", "a/b"], ["a/b"])


LOCKED = """
import os, sys
from pathlib import Path
from hud.sandbox.agent_files import AgentFiles
if os.geteuid() == 0:  # Nothing is unreadable to root.
    os.chown(sys.argv[1], 65534, 65534)
    os.setuid(65534)
os.chdir(top := Path(sys.argv[1]))
Path("answer").touch(), Path("file").touch(0), Path("folder").mkdir(0)
for path in (top, top, top / "answer"):
    files = AgentFiles(1000)
    print([str(it.path) for it in files.walk(path) if it.content], *files.left_out.summary())
    top.chmod(0)
top.chmod(0o700)
"""


def test_unreadable_files_and_folders_are_left_out():
    with tempfile.TemporaryDirectory() as folder:
        assert succeed(sys.executable, "-c", LOCKED, Path(folder).resolve()).splitlines() == [
            "['answer'] 'file': permission denied 'folder': permission denied",
            "[] '.': permission denied",
            "[] '.': permission denied",
        ]
