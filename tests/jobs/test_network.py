"""Jobs on a network file system. The table of mounts is a stand-in, since a test can't mount one."""

import errno
import shutil
from types import SimpleNamespace

import pytest

from hud import Job
from hud.eval.store import StoreError, network
from tests.jobs.support import EACH_ITS_OWN, rows
from tests.support.sums import adder


@pytest.fixture
def share(tmp_path, monkeypatch):
    mounts = {"/": "ext4", tmp_path / "share": "nfs4", tmp_path / "share" / "disk": "xfs"}
    table = [SimpleNamespace(mountpoint=str(path), fstype=kind) for path, kind in mounts.items()]
    monkeypatch.setattr("psutil.disk_partitions", lambda all: table)
    network._mounts.cache_clear()
    yield tmp_path / "share"
    network._mounts.cache_clear()


@pytest.mark.parametrize(("name", "warnings"), [("job", 1), ("disk/job", 0), ("../shared/job", 0)])
async def test_a_job_runs_there_with_a_warning(share, caplog, name, warnings):
    job = await rows(2).run(adder, EACH_ITS_OWN, store=share / name)
    assert Job.load(job.path).reward == 1 and caplog.text.count("network file system (nfs4)") == warnings


async def test_another_machines_job_is_read_without_touching_its_log(share, tmp_path, monkeypatch, caplog):
    def copy(run):  # The folder as another machine sees it, with no sign of this one's connection.
        shutil.copytree(tmp_path / "job", share / "job")

    await rows(1).run(adder, EACH_ITS_OWN, store=tmp_path / "job", on_run=copy)
    monkeypatch.setattr("socket.gethostname", lambda: "another")
    before = {file.name: file.read_bytes() for file in (share / "job").iterdir()}
    assert before["job.db-wal"] and Job.load(share / "job").reward == 1
    assert {file.name: file.read_bytes() for file in (share / "job").iterdir()} == before
    assert "may be running on another machine" in caplog.text

    job = await Job.load(share / "job").resume(adder, EACH_ITS_OWN)
    assert job.reward == 1 and not (share / "job" / "job.db-wal").exists()


async def test_with_no_locks_a_job_opens_and_a_new_one_is_refused_with_the_cause(share, monkeypatch):
    def flock(descriptor, kind):
        raise OSError(errno.ENOLCK, "No locks available")

    job = await rows(1).run(adder, EACH_ITS_OWN, store=share / "old")
    monkeypatch.setattr("fcntl.flock", flock)
    assert Job.load(job.path).reward == 1
    with pytest.raises(StoreError, match="has no locks"):
        await rows(1).run(adder, EACH_ITS_OWN, store=share / "new")
