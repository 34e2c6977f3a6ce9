"""Where native sandboxes get their images, and the cache of their layers."""

# ruff: noqa: F811

import asyncio
import gzip
import hashlib
import io
import json
import secrets
import tarfile

import pytest
import zstandard

from hud import NativeRuntime
from hud.eval import OracleAgent
from hud.eval.containers.errors import EngineError
from hud.eval.native.backend import open_backend
from hud.eval.native.images.image import own_architecture
from hud.sandbox.folder import Walk
from hud.sandbox.guest_folder import GuestFolder
from tests.harbor.tasks import Sample, passes_if
from tests.native.machine import native, own_cache, task_of  # noqa: F401
from tests.support.engine import base_image
from tests.support.programs import hud, require_program, succeed
from tests.support.registry import running_registry

pytestmark = pytest.mark.timeout(600)


def layer(*entries):
    """Each entry is a name and a file's bytes, or a name and the fields of its header."""
    packed = io.BytesIO()
    with tarfile.open(fileobj=packed, mode="w") as archive:
        for name, given in entries:
            member = tarfile.TarInfo(name)
            member.size = len(given) if isinstance(given, bytes) else 0
            for field, value in ({} if isinstance(given, bytes) else given).items():
                setattr(member, field, value)
            archive.addfile(member, io.BytesIO(given) if member.size else None)
    return packed.getvalue()


def digest(data):
    return f"sha256:{hashlib.sha256(data).hexdigest()}"


def oci_archive(path, *layers, compress=gzip.compress, claimed=None, architecture=None, settings=None):
    rootfs = {"type": "layers", "diff_ids": list(map(digest, claimed or layers))}
    config = json.dumps(
        {
            "architecture": architecture or own_architecture(),
            "os": "linux",
            "rootfs": rootfs,
            "config": settings,
        }
    ).encode()
    stored = list(map(compress, layers))
    manifest = json.dumps(
        {"config": {"digest": digest(config)}, "layers": [{"digest": digest(it)} for it in stored]}
    )
    blobs = [(f"blobs/sha256/{digest(it)[7:]}", it) for it in (config, manifest.encode(), *stored)]
    index = json.dumps({"manifests": [{"digest": digest(manifest.encode())}]}).encode()
    path.write_bytes(layer(("index.json", index), *blobs))
    return f"oci-archive:{path}"


async def files_in(name, folder):
    async with open_backend() as backend, backend.attached(await backend.image(name)) as sandbox:
        listing = await GuestFolder(sandbox, folder).walk(Walk(), "list")
    return {str(path): item.size for path, item in listing.items() if not item.is_folder}


@pytest.mark.parametrize(
    "compress", [gzip.compress, zstandard.compress, bytes], ids=["gzip", "zstd", "plain"]
)
async def test_layers_lie_on_one_another_with_their_deletions(compress, own_cache, tmp_path):
    first = layer(("a/kept", b"1"), ("a/gone", b"1"), ("a/old/x", b"1"), ("a/changed", b"1"))
    link = {"type": tarfile.LNKTYPE, "linkname": "a/changed"}
    second = layer(
        ("a/.wh.gone", b""),
        ("a/old/.wh..wh..opq", b""),
        ("a/old/y", b"22"),
        ("a/changed", b"22"),
        ("a/twin", link),
    )
    name = oci_archive(tmp_path / "image.tar", first, layer(), second, layer(), compress=compress)
    assert await files_in(name, "/a") == {"kept": 1, "old/y": 2, "changed": 2, "twin": 2}


async def test_it_has_the_folders_of_its_volumes_and_a_table_of_mounts(own_cache, tmp_path):
    name = oci_archive(tmp_path / "image", layer(("a", b"a")), settings={"Volumes": {"/data/new": {}}})
    assert await files_in(name, "/data/new") == {}
    assert "mtab" in await files_in(name, "/etc")


async def test_a_layer_cannot_write_outside_its_folder(own_cache, tmp_path):
    (outside := tmp_path / "outside").mkdir()
    (outside / "mine").write_text("mine")
    climb = "../" * 20 + str(outside).lstrip("/")
    entries = [
        (f"{climb}/by-dots", b"x"),
        (f"{outside}/by-name", b"x"),
        ("link", {"type": tarfile.SYMTYPE, "linkname": str(outside)}),
        ("link/by-link", b"x"),
        ("link/.wh.mine", b""),
        ("disk", {"type": tarfile.BLKTYPE, "devmajor": 8}),
    ]
    name = oci_archive(tmp_path / "image.tar", layer(*entries))
    assert (await files_in(name, str(outside))).keys() == {"by-dots", "by-name", "by-link"}
    hard_link = layer(("stolen", {"type": tarfile.LNKTYPE, "linkname": f"{climb}/mine"}))
    with pytest.raises(EngineError, match="could not be unpacked"):
        await files_in(oci_archive(tmp_path / "other.tar", hard_link), "/")
    assert [(it.name, it.stat().st_nlink) for it in outside.iterdir()] == [("mine", 1)]


@pytest.mark.parametrize(
    ("options", "said"),
    [
        ({"claimed": [layer(("a", b"honest"))]}, "does not match its digest"),
        ({"compress": lambda it: gzip.compress(it)[:-30]}, "is damaged"),
        ({"architecture": "s390x"}, "it is for s390x"),
    ],
)
async def test_a_bad_image_is_refused_and_not_kept(options, said, own_cache, tmp_path):
    with pytest.raises(EngineError, match=said):
        await files_in(oci_archive(tmp_path / "image.tar", layer(("a", b"forged")), **options), "/")
    assert not list(own_cache.rglob("a"))


async def test_a_file_that_is_no_archive_is_named(own_cache, tmp_path):
    (tmp_path / "image.tar").write_text("hello")
    with pytest.raises(EngineError, match="not a tar archive"):
        async with NativeRuntime(tmp_path / "image.tar"):
            pass


async def test_jobs_and_images_share_a_layer(own_cache, tmp_path):
    shared = layer(("a/shared", b"1"))
    names = [oci_archive(tmp_path / f"{it}.tar", shared, layer((f"a/{it}", b"1"))) for it in "xy"]
    found = await asyncio.gather(*(files_in(name, "/a") for name in names * 2))
    assert [sorted(it) for it in found] == [["shared", "x"], ["shared", "y"]] * 2
    assert len(list(own_cache.rglob("shared"))) == 1


async def test_the_cache_keeps_to_its_limit_but_never_drops_what_is_in_use(own_cache, tmp_path, monkeypatch):
    monkeypatch.setenv("HUD_CACHE_GB", str(2.5 / 1024))
    names = {
        it: oci_archive(tmp_path / f"{it}.tar", layer((f"a/{it}", it.encode() * 2**20))) for it in "wxyz"
    }

    def cached():
        return sorted(it.name for it in own_cache.glob("layers-*/*/a/*"))

    async with open_backend() as backend, backend.attached(await backend.image(names["w"])):
        first = await backend.image(names["x"])
        for it in "yz":
            await backend.image(names[it])
        assert cached() == ["w", "z"]
        assert "Kept" in hud("clean", "--cache").stdout and cached() == ["w"]
        async with backend.attached(first) as sandbox:
            assert len(await GuestFolder(sandbox, "/a").walk(Walk(), "list")) == 2
    assert json.loads(hud("clean", "--cache", "--json").stdout)["removed"]["cache_bytes"] > 2**21
    assert cached() == []


async def test_an_image_is_pulled_from_a_registry_once(own_cache, tmp_path, tmp_path_factory):
    (tmp_path / "root.tar").write_bytes(layer(("a/pulled", b"123")))
    with running_registry(tmp_path_factory) as host:
        name = f"{host}/tests/tiny:{secrets.token_hex(4)}"
        succeed("docker", "import", tmp_path / "root.tar", name)
        succeed("docker", "push", name)
        succeed("docker", "rmi", name)
        with pytest.raises(EngineError, match="answered 404"):
            await files_in(f"{host}/tests/absent", "/")
        assert await files_in(name, "/a") == {"pulled": 3}
    assert await files_in(name, "/a") == {"pulled": 3}


@pytest.mark.slow
async def test_a_dockerfile_is_built_with_buildah(native, tmp_path):
    require_program("buildah", install="apt-get install buildah")
    dockerfile = f"ARG FIRST={base_image()}\nFROM $FIRST\nCOPY . /given\n"
    dockerfile += "RUN useradd worker && rm /etc/motd\nUSER worker\nRUN getent hosts $(hostname) localhost\n"
    files = {"Dockerfile": dockerfile, "seen": "", "ignored": "", ".dockerignore": "ignored"}
    test = passes_if("test $(id -un) = worker -a -e /given/seen -a ! -e /given/ignored -a ! -e /etc/motd")
    row = task_of(
        Sample(test=test, files={"task.toml": "", **{f"environment/{it}": files[it] for it in files}}),
        tmp_path,
    )
    (run,) = (await row.run(OracleAgent(), native)).runs
    assert run.reward == 1, run.error
    (tmp_path / "environment/Dockerfile").write_text(f"FROM {base_image()}\nRUN echo sorry && false")
    (run,) = (await row.run(OracleAgent(), native)).runs
    assert (run.error.fault, run.error.type) == ("environment", "BuildFailed") and "sorry" in run.error.output
