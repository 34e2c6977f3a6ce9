"""The files that a job keeps in order to be graded again. Each content and each manifest is a blob."""

import json
from pathlib import Path

from hud._secrets import Secrets
from hud.eval.rollouts.keeping import manifest_text
from hud.eval.rollouts.moments import digest_of
from hud.eval.store.blobs import blob_path, write_blobs
from hud.protocol.errors import ReplayError
from hud.sandbox.saving.pack import Pack
from hud.sandbox.saving.tree import chunks_of

# A secret may lie across two chunks.
_OVERLAP_BYTES = 8192


def store_pack(folder: Path, pack: Pack, secrets: Secrets) -> None:
    """Add a rollout's files to a job, unless one holds a secret. This blocks."""
    text = manifest_text(pack)
    for digest in pack.spans:
        before = b""
        for chunk in pack.chunks(digest):
            if secrets.occur_in((data := before + chunk).decode("latin-1")):
                raise ReplayError(f"{_path_of(pack, digest)} holds a secret, so its files were not kept")
            before = data[-_OVERLAP_BYTES:]
    if secrets.occur_in(text.decode()):
        raise ReplayError("a file's name holds a secret, so its files were not kept")
    write_blobs(folder, {it: pack.chunks(it) for it in pack.spans} | {digest_of(pack.manifest): iter([text])})


def load_pack(folder: Path, manifest: str) -> Pack:
    """Gather a rollout's files again. This blocks."""
    pack = Pack()
    try:
        saved = json.loads(blob_path(folder, manifest).read_bytes())
        trees = (tree for sandbox in saved["sandboxes"].values() for tree in sandbox["trees"].values())
        for digest, size in {
            it["digest"]: it["size"] for tree in trees for it in tree if "digest" in it
        }.items():
            with blob_path(folder, digest).open("rb") as file:
                if pack.add(chunks_of(file, size)) != digest:
                    raise ValueError(f"the blob {digest[:12]} is damaged")
    except FileNotFoundError:
        raise ReplayError("its files are not in the job: they were removed, or one held a secret") from None
    except (OSError, LookupError, ValueError) as error:
        raise ReplayError(f"its files can't be read from the job: {error}") from None
    return pack.finish(saved)


def _path_of(pack: Pack, digest: str) -> str:
    trees = (tree for sandbox in pack.manifest["sandboxes"].values() for tree in sandbox["trees"].values())
    return next(repr(it["path"]) for tree in trees for it in tree if it.get("digest") == digest)
