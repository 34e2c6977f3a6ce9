"""What a `Folder` does, whether the host reads it or a guest."""

import os
from pathlib import PurePosixPath

import pytest

from hud.sandbox.changes import changes_in, starting_point
from hud.sandbox.folder import Change, Walk
from hud.sandbox.guest_folder import GuestFolder
from hud.sandbox.host_folder import HostFolder
from hud.sandbox.local import local_sandbox
from tests.sandbox.backends import plan
from tests.support.programs import succeed, unavailable


@pytest.fixture
def top(tmp_path):
    (tmp_path / "top").mkdir()
    yield tmp_path.resolve() / "top"
    succeed("rm", "-rf", tmp_path / "top")  # pytest's own clean-up can't go so deep.


@pytest.fixture(params=["host", "guest"])
async def folder(request, top):
    if request.param == "host":
        yield HostFolder(top)
        return
    if os.uname().sysname != "Linux":
        unavailable("the guest needs Linux")
    async with local_sandbox(plan(top)) as sandbox:
        yield GuestFolder(sandbox, top)


@pytest.fixture
def sh(top):
    return lambda script: succeed("bash", "-ec", script, cwd=top)


def names(paths):
    return [str(it) for it in paths]


async def test_files_arrive_whole_with_their_times_and_without_special_bits(folder, sh, top, tmp_path):
    sh("mkdir -p a/empty; head -c 3000000 /dev/urandom > a/big; touch a/none; ln -s big a/link")
    sh("echo hi > run; chmod 4777 run; touch -d @1000 run; echo x > $'a/new\\nline'")
    listing = await folder.walk(Walk(), copy := tmp_path / "copy")
    assert names(listing) == [".", "a", "run", "a/big", "a/empty", "a/link", "a/new\nline", "a/none"]
    assert (copy / "a/big").read_bytes() == (top / "a/big").read_bytes()
    assert ((copy / "run").stat().st_mode & 0o7777, (copy / "run").stat().st_mtime) == (0o755, 1000)
    assert sorted(os.listdir(copy / "a")) == ["big", "empty", "new\nline", "none"]
    assert listing[PurePosixPath("a/link")].target == "big"


async def test_what_cannot_be_copied_is_left_out_and_the_rest_is_kept(folder, sh, tmp_path):
    sh("mkfifo pipe; truncate -s 2G sparse; mkdir -p $(printf 'd/%.0s' $(seq 1100)); echo 1 > work")
    sh("head -c 5000 /dev/zero > x-large; mkdir junk; cd junk; touch $(seq 300)")
    listing = await folder.walk(Walk(max_entries=250, max_bytes=4000), tmp_path / "copy")
    reasons = {path.name: reason.split()[:2] for path, reason in listing.left_out.items()}
    assert reasons == {
        "pipe": ["a", "pipe,"],
        "sparse": ["too", "large,"],
        "x-large": ["too", "large,"],
        "junk": ["some", "of"],
        "d": ["over", "100"],
    }
    assert (tmp_path / "copy/work").read_text() == "1\n"
    assert names((await folder.visit([PurePosixPath("sparse")], "digest", 2**40)).left_out) == ["sparse"]


async def test_changes_are_told_by_content_and_not_by_time(folder, sh):
    sh("mkdir gone kept; for f in same edited moded gone/a to-folder kept/b; do echo 1 > $f; done")
    sh("ln -s same link; touch -d @5 edited")
    before = await starting_point(folder, ["*.pyc", "cache"])
    sh("touch same a.PYC; echo 2 > edited; touch -d @5 edited; chmod +x moded; rm -r gone to-folder kept")
    sh("mkdir to-folder Cache; touch to-folder/new Cache/x; ln -sf edited link; ln -s . kept; echo 1 > b")
    changes = await changes_in(folder, before, ["*.pyc", "cache"])
    assert sorted(names(changes.written)) == ["b", "edited", "kept", "link", "moded", "to-folder/new"]
    assert names(changes.new_folders) == ["to-folder"]
    assert sorted(names(changes.deleted)) == ["gone", "gone/a", "kept/b", "to-folder"]


@pytest.mark.parametrize(
    ("target", "reached"),
    [
        ("b/../x", "a/x"),
        ("$PWD/a/b", "a/b"),
        ("up/y", "y"),
        ("up/../top/z", "z"),
        ("up/..", None),
        ("it", None),
    ],
)
async def test_a_link_is_followed_as_a_command_would(target, reached, folder, sh):
    sh(f"mkdir -p a/b; ln -s .. a/up; ln -s {target} a/it")
    found = (await folder.walk(Walk(), "list")).link_within(PurePosixPath("a/it"), folder.top)
    assert found == (reached and PurePosixPath(reached))


async def test_a_change_replaces_what_is_in_its_way_and_follows_no_link(folder, sh, top, write):
    source, outside = write("source", "x" * 600_000), write("outside/kept", "").parent
    source.chmod(0o750)
    sh(f"ln -s {outside} out; ln -s {outside} out2; mkdir -p was-folder/a full/a empty; touch was-file")
    steps = [("file", "out/new", source), ("remove", "out2/kept"), ("file", "was-folder", source)]
    steps += [("folder", "was-file/a"), ("link", "l", "out"), ("prune", "full"), ("prune", "empty")]
    await folder.change([Change(kind, PurePosixPath(path), *rest) for kind, path, *rest in steps])
    assert os.listdir(outside) == ["kept"]
    assert sorted(os.listdir(top)) == ["full", "l", "out", "out2", "was-file", "was-folder"]
    assert (top / "l/new").read_text() == (top / "was-folder").read_text() == source.read_text()
    assert (top / "was-folder").stat().st_mode & 0o777 == 0o750 and (top / "was-file/a").is_dir()


async def test_an_absent_folder_is_empty_and_a_failed_change_raises(folder, top):
    top.rmdir()
    assert await folder.walk(Walk(), "list") == {}
    with pytest.raises(NotADirectoryError):
        await starting_point(folder, ())
    with pytest.raises(OSError, match="too long"):
        await folder.change([Change("folder", PurePosixPath("x" * 300))])
    assert top.is_dir()
