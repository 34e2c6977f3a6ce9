"""Any Python value as strict JSON without secrets, and back. No value can make this fail."""

import base64
import hashlib
import json
import math
import re
from collections.abc import Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass, fields, is_dataclass
from pathlib import Path
from typing import Any

from pydantic import BaseModel
from pydantic_core import from_json, to_jsonable_python

from hud._advice import warn_once
from hud._secrets import Secrets
from hud.agents.shared_prompt import SharedPrompt
from hud.eval.store.blobs import blob_path, write_blob

_TAG = "$hud"
_LARGE = 32 * 1024
_DEEPEST = 100
# How PNG, JPEG, WebP and GIF begin in base64.
IMAGES = ("iVBORw0KGgo", "/9j/", "UklGR", "R0lGOD")
_FIELD_NAME = re.compile(r"[a-z_]{1,15}")
_NEEDS_CARE = re.compile(f'"(?:{"|".join(map(re.escape, (_TAG, *IMAGES)))})')

# ASCII, so that a lone surrogate is an escape like any other.
_dumps = json.JSONEncoder(separators=(",", ":"), allow_nan=False).encode


@dataclass(frozen=True, slots=True)
class Encoder:
    """An encoder of values as JSON without secrets. Large values become blobs if it has a `folder`."""

    secrets: Secrets
    folder: Path | None = None

    def encode(self, value: object) -> str:
        try:
            text = _dumps(value)
        except Exception:
            return _dumps(self._plain(value, ()))
        is_small = len(text) < _LARGE and text.count("[") + text.count("{") < _DEEPEST
        if is_small and not _NEEDS_CARE.search(text) and not self.secrets.occur_in(text):
            return text
        return _dumps(self._plain(value, ()))

    def _plain(self, value: object, within: tuple[int, ...]) -> Any:
        if isinstance(value, str):
            return self._text(self.secrets.redact(value))
        if value is None or (isinstance(value, int) and value.bit_length() < 10_000):
            return value
        if isinstance(value, float):
            return value if math.isfinite(value) else {_TAG: "float", "value": str(float(value))}
        if isinstance(value, bytes | bytearray):
            return self._bytes(self.secrets.redact(value.decode("latin-1")).encode("latin-1", "replace"))
        if id(value) in within or len(within) > _DEEPEST:
            return f"<{type(value).__name__}, nested too deeply>"
        within = (*within, id(value))
        if isinstance(value, list | tuple | set | frozenset):
            return [self._plain(member, within) for member in list(value)]
        if not isinstance(value, dict):
            return self._plain(simplified(value), within)
        members = {self._key(key): self._plain(member, within) for key, member in list(value.items())}
        return {_TAG: "dict", "items": list(members.items())} if _TAG in members else members

    def _key(self, key: object) -> str:
        name = key if isinstance(key, str) else _described(key)
        # A password such as "answer" must not rename the fields that a job is read by.
        return name if _FIELD_NAME.fullmatch(name) else self.secrets.redact(name)

    def _text(self, text: str) -> Any:
        if self.folder is None or (len(text) < _LARGE and not text.startswith(IMAGES)):
            return text
        with suppress(ValueError):
            if base64.b64encode(data := base64.b64decode(text, validate=True)).decode() == text:
                return {_TAG: "base64", "blob": write_blob(self.folder, data)}
        return {_TAG: "text", "blob": write_blob(self.folder, text.encode(errors="surrogatepass"))}

    def _bytes(self, data: bytes) -> Any:
        if self.folder is None or len(data) < 1024:
            return {_TAG: "bytes", "base64": base64.b64encode(data).decode()}
        return {_TAG: "bytes", "blob": write_blob(self.folder, data)}


def as_json_text(value: object) -> str:
    """Encode a value for output, with no blobs and no raw control character."""
    return Encoder(Secrets()).encode(value)


def decode(text: str, folder: Path) -> Any:
    if _TAG not in text:
        try:
            return from_json(text)
        except ValueError:  # It is the quicker, but refuses lone surrogates.
            pass
    return json.loads(text, object_hook=lambda it: _untagged(it, folder) if _TAG in it else it)


def simplified(value: Any) -> Any:
    """Turn a value into one that is a step nearer to JSON, or into its repr if its own code raises."""
    with suppress(Exception):
        if isinstance(value, BaseModel):
            try:
                return value.model_dump(warnings=False)
            except Exception:
                return dict(value)
        if isinstance(value, SharedPrompt):
            return list(value)
        if isinstance(value, Mapping):
            return dict(value)
        if is_dataclass(value) and not isinstance(value, type):
            return {field.name: getattr(value, field.name) for field in fields(value) if field.repr}
        if hasattr(value, "tolist") and hasattr(value, "shape"):  # numpy's and torch's arrays and scalars
            return value.tolist()
        if not isinstance(value, Iterator | int):  # Reading an iterator would use it up.
            return to_jsonable_python(value)
    return _described(value)


def _described(value: object) -> str:
    try:
        return repr(value)
    except Exception:
        return f"<{type(value).__name__}>"


def _untagged(tagged: dict[str, Any], folder: Path) -> Any:
    kind = tagged[_TAG]
    if kind == "dict":
        return dict(tagged["items"])
    if kind == "float":
        return float(tagged["value"])
    if "base64" in tagged:
        return base64.b64decode(tagged["base64"])
    try:
        data = blob_path(folder, tagged["blob"]).read_bytes()
    except OSError:  # People delete screenshots to make room, and the rewards must still open.
        return f"[missing blob {tagged['blob']}]"
    if hashlib.sha256(data).hexdigest() != tagged["blob"]:
        warn_once(
            f"the job in {folder} has damaged blobs, which read as [damaged blob …]; rewards are intact"
        )
        return f"[damaged blob {tagged['blob']}]"
    if kind == "text":
        return data.decode(errors="surrogatepass")
    return base64.b64encode(data).decode() if kind == "base64" else data
