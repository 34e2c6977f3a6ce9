"""A run on its way back to the driver: its steps while it lasts, and then its outcome."""

import hashlib
import io
import pickle
import re
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import Any, TypeAlias

import cloudpickle  # type: ignore[import-untyped]
from pydantic import BaseModel

from hud._secrets import Secrets
from hud.agents.outcome import Phase
from hud.agents.record import Data, detail_of, outcome_of, restore_detail, restore_outcome
from hud.agents.run import Run, live_state
from hud.agents.trace import Step, append_step
from hud.eval.store.steps import build_step, type_name
from hud.eval.store.values import Encoder, decode

# A pickle, and for a value that the driver may be unable to load, its class's name and its plain data.
Value: TypeAlias = tuple[bytes | None, str | None, str | None]
# For the id of each class that came with the agent, its position in the driver's list of them.
Positions: TypeAlias = Mapping[int, int]

# Until there is an outcome, the driver's run must not look decided.
_WHILE_RUNNING = ("prompt", "bindings", "runtime", "timings")
_IMMUTABLE = (type(None), str, bool, int, float)
_ALWAYS_LOAD = {"builtins", "collections", "datetime", "pathlib"}
_FIELD_NAME = re.compile(r"[a-z_]{1,15}")


@dataclass(frozen=True, slots=True)
class Report:
    """What has changed in a run since the last report. `fields` are some of those of `_fields_of`."""

    phase: Phase
    fields: dict[str, Value]
    steps: dict[int, Value]
    length: int


class RunMirror:
    """The driver's copy of a run that is on a worker."""

    def __init__(self, run: Run, classes: Sequence[type]) -> None:
        self.run = run
        self._classes = classes
        self._fields = _fields_of(run)

    def apply(self, report: Report) -> None:
        run, fields, classes = self.run, self._fields, self._classes
        fields |= {name: _load(value, classes) for name, value in report.fields.items()}
        # The fields go first, since the store finds in them some secrets that the steps may hold.
        restore_detail(run, fields)
        restore_outcome(run, fields, fields["reward"])
        vars(run).update((name[1:], fields[name]) for name in report.fields if name.startswith("."))
        live_state(run).phase = report.phase
        steps = run.trace.steps
        del steps[report.length :]
        for index, value in report.steps.items():
            step = _load(value, classes)
            step = step if isinstance(step, Step) else build_step(value[1], step)
            if index < len(steps):
                steps[index] = step
            else:
                append_step(steps, step)


class Reporter:
    """Makes the reports of one run, on its worker.

    An agent may change a step after recording it, so the report of an outcome looks at them all again.
    """

    def __init__(self, run: Run, classes: Positions, root: Path) -> None:
        self._run = run
        self._classes = classes
        self._root = str(root)
        self._fields: dict[str, bytes] = {}
        self._steps: dict[int, bytes] = {}
        self._phase: Phase | None = None
        # The driver's run began with these too, and most never change.
        self._at_first = {name: it for name, it in _fields_of(run).items() if type(it) in _IMMUTABLE}

    def has_changed(self, phase: Phase) -> bool:
        return phase != self._phase or len(self._run.trace.steps) > len(self._steps)

    def progress(self, phase: Phase, secrets: Secrets) -> Report:
        fields = {name: getattr(self._run, name) for name in _WHILE_RUNNING}
        return self._report(phase, fields, len(self._steps), secrets)

    def outcome(self, phase: Phase, secrets: Secrets) -> Report:
        fields = _fields_of(self._run)
        fields |= {name: self._as_on_driver(fields[name]) for name in ("error", "teardown_error")}
        return self._report(phase, fields, 0, secrets)

    def _report(self, phase: Phase, fields: dict[str, Any], first_step: int, secrets: Secrets) -> Report:
        for name in self._at_first.keys() & fields.keys():
            if fields[name] is self._at_first[name]:
                del fields[name]
            else:
                del self._at_first[name]
        self._phase, steps = phase, list(self._run.trace.steps)
        for index in range(len(steps), len(self._steps)):  # Taken back, so the driver drops them too.
            del self._steps[index]
        return Report(
            phase,
            self._changed(fields, self._fields, secrets),
            self._changed(dict(enumerate(steps[first_step:], first_step)), self._steps, secrets),
            len(steps),
        )

    def _changed(
        self, values: dict[Any, Any], digests: dict[Any, bytes], secrets: Secrets
    ) -> dict[Any, Value]:
        changed = {}
        for key, value in values.items():
            dumped = _dump(value, self._classes, secrets)
            digest = hashlib.sha256(dumped[0] or str(dumped[2]).encode()).digest()
            if digests.get(key) != digest:
                changed[key], digests[key] = dumped, digest
        return changed

    def _as_on_driver(self, error: Data | None) -> Data | None:
        """An error with the paths of the user's own files, and not those of their copies."""
        texts = ("message", "traceback", "output")
        return error and error | {name: error[name].replace(self._root, "") for name in texts}


def _fields_of(run: Run) -> Data:
    """The run's record but for its steps, and after a dot, each attribute that is outside the record."""
    # Copied at once, since another thread may be adding one.
    others = {f".{name}": value for name, value in vars(run).copy().items() if name not in _recorded()}
    return detail_of(run) | outcome_of(run) | {"reward": run.reward} | others


@cache
def _recorded() -> set[str]:
    """A run's own attributes, other than the labels that an agent may change."""
    return vars(Run(None, "")).keys() - {"task_id", "slug", "agent_config", "job_id", "group_id"}


def _dump(value: object, classes: Positions, secrets: Secrets) -> Value:
    """Pack one value. No value can make this fail, for a reward would go with it."""
    data, is_foreign = None, True
    with suppress(Exception):
        if type(value) in _IMMUTABLE:
            return pickle.dumps(secrets.redact(value) if isinstance(value, str) else value), None, None
        pickler = _Pickler(classes)
        if secrets.occur_in(pickler.dumps(value).decode("latin-1")):
            (pickler := _RedactingPickler(classes, secrets)).dumps(value)
        data, is_foreign = pickler.buffer.getvalue(), pickler.met_a_stranger
    if not is_foreign:
        return data, None, None
    return data, type_name(type(value)), Encoder(secrets).encode(value)


def _load(value: Value, classes: Sequence[type]) -> Any:
    data, _, plain = value
    try:
        if data is not None:
            return _Unpickler(data, classes).load()
    except Exception as error:  # Loading runs users' code.
        if plain is None:
            return f"<a value that the worker sent, and that could not be loaded: {error!r}>"
    return decode(plain or "null", Path())


def _known_class(position: int) -> type:
    raise NotImplementedError("only its name is used, which the driver's unpickler replaces")


class _Pickler(cloudpickle.Pickler):  # type: ignore[misc]
    def __init__(self, classes: Positions) -> None:
        self.buffer = io.BytesIO()
        super().__init__(self.buffer)
        self.met_a_stranger = False
        self._classes = classes

    def dumps(self, value: object) -> bytes:
        self.dump(value)
        return self.buffer.getvalue()

    def reducer_override(self, value: Any) -> Any:
        if isinstance(value, type):
            package = (value.__module__ or "").partition(".")[0]
            if package == "hud":
                return NotImplemented
            position = self._classes.get(id(value))
            is_sure = package in _ALWAYS_LOAD or (position is not None and issubclass(value, BaseModel))
            self.met_a_stranger |= not is_sure
            if position is not None:
                return _known_class, (position,)
        return super().reducer_override(value)


class _RedactingPickler(_Pickler):
    """A pickler that redacts secrets. It is slower, since it is asked about every object."""

    def __init__(self, classes: Positions, secrets: Secrets) -> None:
        super().__init__(classes)
        self._secrets = secrets

    def persistent_id(self, value: object) -> str | bytes | None:
        if isinstance(value, bytes) and self._secrets.occur_in(text := value.decode("latin-1")):
            return self._secrets.redact(text).encode("latin-1", "replace")
        # A password such as "content" must not rename a field.
        if isinstance(value, str) and self._secrets.occur_in(value) and not _FIELD_NAME.fullmatch(value):
            return self._secrets.redact(value)
        return None


class _Unpickler(pickle.Unpickler):
    def __init__(self, data: bytes, classes: Sequence[type]) -> None:
        super().__init__(io.BytesIO(data))
        self._classes = classes

    def find_class(self, module: str, name: str) -> Any:
        if (module, name) == (__name__, _known_class.__name__):
            return self._classes.__getitem__
        return super().find_class(module, name)

    def persistent_load(self, redacted: str | bytes) -> str | bytes:
        return redacted
