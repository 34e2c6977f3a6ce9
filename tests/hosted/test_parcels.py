"""Which of a folder's files reach a worker."""

import io
import os
import tarfile

import pytest

from hud.eval.common.errors import HostError
from hud.eval.ray import archives as parcels


def packed(folder):
    with tarfile.open(fileobj=io.BytesIO(parcels.FolderArchive.of(folder)[1])) as archive:
        return {os.path.relpath(f"/{it.name}", folder): it for it in archive if not it.isdir()}


def test_secrets_and_bulk_stay_behind_but_what_git_ignores_goes(write, tmp_path):
    kept = ["env.py", "data/Größe 1.csv", ".gitignore", ".config", "keep.ckpt"]
    left = [".env", "app/.env.local", ".git/HEAD", "v/pyvenv.cfg", "v/lib.py", "out/job.db", "a/b.ckpt"]
    for name in kept + left:
        write(name, "data/")
    (tmp_path / ".rayignore").write_bytes(b"\xef\xbb\xbf*.ckpt\r\n!keep.ckpt\r\n")
    os.mkfifo(tmp_path / "pipe")
    assert packed(tmp_path).keys() == {*kept, ".rayignore"}


def test_a_link_out_of_the_folder_is_replaced_by_what_it_leads_to(write, tmp_path):
    write("shared/answers.txt", "42")
    write("env/run.sh", "true").chmod(0o755)
    links = {"outside": "../shared", "inside": "run.sh", "dangling": "gone", "circle": tmp_path / "env"}
    for name, target in links.items():
        (tmp_path / "env" / name).symlink_to(target)
    members = packed(tmp_path / "env")
    assert {name: it.linkname for name, it in members.items()} == {
        "run.sh": "",
        "outside/answers.txt": "",
        "inside": "run.sh",
        "dangling": "gone",
    }
    assert members["run.sh"].mode == 0o755


def test_a_folder_over_the_limit_is_refused_with_its_largest_part(write, tmp_path):
    write("env.py", "")
    os.truncate(write("weights/model.bin", ""), parcels.LARGEST_BYTES)
    with pytest.raises(HostError, match=r"over 512 MiB, much of it in weights; .*\.rayignore"):
        parcels.FolderArchive.of(tmp_path)


def test_a_seeds_repository_is_not_left_out_in_silence(write, tmp_path, caplog):
    write(".git/HEAD", "ours")
    write("seed/.git/HEAD", "the task's")
    write(".rayignore", ".git")
    assert "seed/.git/HEAD" not in packed(tmp_path) and not caplog.text
    write(".rayignore", "")
    assert "seed/.git/HEAD" not in packed(tmp_path) and "seed/.git is not sent" in caplog.text
    write(".rayignore", "!seed/.git")
    assert packed(tmp_path).keys() == {".rayignore", "seed/.git/HEAD"}
