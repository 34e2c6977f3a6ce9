"""Answering the host, a line of JSON at a time, on a socket that nothing printed can reach."""
# ruff: noqa: PTH109

from __future__ import annotations

import binascii
import faulthandler
import importlib
import inspect
import json
import os
import signal
import sys
import traceback
from collections.abc import Awaitable, Callable, Mapping
from functools import partial
from importlib.machinery import PathFinder
from typing import Any, BinaryIO

from hud.eval.kinds.gym.inside.absent_code import AbsentCode
from hud.eval.kinds.gym.inside.background import Background
from hud.eval.kinds.gym.inside.data_files import DataFiles
from hud.eval.kinds.gym.inside.functions import advice_on, bind, find, names_in
from hud.eval.kinds.gym.inside.hardening import protect
from hud.eval.kinds.gym.inside.imports import PACKAGE, Seal, Sources, import_libraries_named_in

_MOST_MESSAGE, _MOST_TRACEBACK = 8_000, 32_000


def main(line: BinaryIO) -> None:
    os.set_inheritable(line.fileno(), False)
    protect()
    service, pid = _Service(), os.getpid()
    signal.signal(signal.SIGUSR1, service.show_awaited)
    # Unlike a handler of Python's, this works while a library holds the interpreter.
    faulthandler.register(signal.SIGUSR1, all_threads=False, chain=True)
    while text := service.next_request(line):
        try:
            request, arguments = json.loads(text)
            reply: dict[str, Any] = {"value": _plain(getattr(service, request)(**arguments))}
        except BaseException as error:
            reply = {"error": _described(error)}
        if os.getpid() != pid:  # The function forked, and this is its child.
            os._exit(0)
        unsent = memoryview(json.dumps(reply).encode() + b"\n")
        while unsent:
            unsent = unsent[os.write(line.fileno(), unsent) :]


class _Service:
    """Serves the host's calls, all in the main thread, so that a setup may leave a database open."""

    def __init__(self) -> None:
        self.seal = Seal()
        self._sources = Sources()
        self._data_files = DataFiles()
        self._absent_code = AbsentCode()
        self._functions: dict[str, Callable[..., Any]] = {}
        self._setups_to_come = self._evaluations_to_come = 0
        self._background = Background()
        self._loop: Any = None
        self._awaited: Any = None

    def load(self, files: dict[str, tuple[str, bool]] | None) -> dict[str, Any]:
        # Last, so that nothing there shadows a library.
        sys.path += [os.getcwd(), f"{os.getcwd()}/src"]
        if not self._sources.read_installed():
            if not files:
                return {}
            decoded = {name: binascii.a2b_base64(text) for name, (text, _) in files.items()}
            programs = {name for name, (_, is_executable) in files.items() if is_executable}
            self._data_files = DataFiles(self._sources.take(decoded, programs))
            self._absent_code.watch(self._sources.modules, files)
        sys.meta_path.insert(sys.meta_path.index(PathFinder), self.seal)
        sys.meta_path.insert(0, self._sources)
        importlib.import_module(PACKAGE)
        self.seal.close()
        return {"names": names_in(self._sources)}

    def prepare(self, setup: list[dict[str, Any]], evaluate: list[dict[str, Any]]) -> dict[str, Any]:
        self.seal.open()
        advice = []
        for position, call in enumerate(setup + evaluate):
            name, args = call["function"], call["args"]
            if (function := find(name)) is None:
                return {"unknown": name, "names": names_in(self._sources)}
            bind(name, function, args, position >= len(setup))
            advice += advice_on(name, function, args)
            self._functions[name] = function
        if any(map(inspect.iscoroutinefunction, self._functions.values())):
            self._event_loop()
        self._setups_to_come += len(setup)
        self._evaluations_to_come += len(evaluate)
        self._close_seal()
        return {"advice": advice}

    def set_up(self, function: str, args: list[Any]) -> None:
        self.seal.open()
        self._background.is_setting_up = True
        result = self._absent_code.guard(lambda: self._call(function, args, False))
        self._background.is_setting_up = False
        if isinstance(result, Mapping) and (result.get("isError") or result.get("is_error")):
            raise RuntimeError(
                f"{function} reported an error: {result.get('content') or 'it gave no reason'}"
            )
        self._setups_to_come -= 1
        self._close_seal()

    def ping(self) -> None:
        pass

    def evaluate(self, function: str, args: list[Any], answer: Any) -> Any:
        importlib.invalidate_caches()
        call = partial(self._call, function, args, True, answer)
        result = self._data_files.guard(lambda: self._absent_code.guard(call))
        self._evaluations_to_come -= 1
        if self._evaluations_to_come <= 0:  # Until then, one may yet look at a task's failure and score it.
            self._background.raise_unnoticed()
        return result

    def next_request(self, line: BinaryIO) -> bytes:
        """Meanwhile, the tasks that an async setup started go on."""
        if self._loop is not None:
            arrival = self._loop.create_future()
            self._loop.add_reader(line.fileno(), lambda: arrival.done() or arrival.set_result(None))
            self._loop.run_until_complete(arrival)
            self._loop.remove_reader(line.fileno())
        return line.readline()

    def show_awaited(self, number: int, frame: object) -> None:
        """The thread's own stack shows only the event loop."""
        awaited = self._awaited
        while suspended := getattr(awaited, "cr_frame", None):
            code = suspended.f_code
            print(f'  Awaiting in "{code.co_filename}", line {suspended.f_lineno} in {code.co_name}')
            awaited = awaited.cr_await

    def _close_seal(self) -> None:
        if self._setups_to_come <= 0:
            import_libraries_named_in(self._sources)
            self._data_files.remember()
        self.seal.close()

    def _call(self, name: str, args: list[Any], is_evaluation: bool, answer: Any = None) -> Any:
        if (function := self._functions.get(name) or find(name)) is None:
            raise LookupError(f"{PACKAGE} has no function {name!r}")
        result = bind(name, function, args, is_evaluation, answer)()
        if inspect.isgenerator(result) or inspect.isasyncgen(result):
            raise TypeError(f"{name} yields, so none of it has run; it must return")
        return self._await(result) if inspect.isawaitable(result) else result

    def _await(self, awaitable: Awaitable[Any]) -> Any:
        self._awaited = awaitable
        try:
            return self._event_loop().run_until_complete(awaitable)
        finally:
            self._awaited = None

    def _event_loop(self) -> Any:
        asyncio = importlib.import_module("asyncio")
        if self._loop is None:
            # Before 3.10, a lock or queue that the package made on import belongs to the default loop.
            try:
                self._loop = (
                    asyncio.get_event_loop if sys.hexversion < 0x30A0000 else asyncio.new_event_loop
                )()
            except RuntimeError:
                self._loop = asyncio.new_event_loop()
            self._loop.set_task_factory(self._background.make_task)
        asyncio.set_event_loop(self._loop)
        return self._loop


def _plain(value: Any, depth: int = 0) -> Any:
    """What JSON can't hold becomes its repr, so that a detail never costs a reward."""
    if value is None or isinstance(value, (str, int, float)):
        return value
    if depth > 20:
        return "[nested too deeply]"
    if isinstance(value, Mapping):
        return {str(key): _plain(member, depth + 1) for key, member in value.items()}
    if isinstance(value, (list, tuple, set, frozenset)):
        return [_plain(member, depth + 1) for member in value]
    if hasattr(value, "tolist"):  # The arrays and scalars of numpy and torch.
        return _plain(value.tolist(), depth + 1)
    return float(value) if hasattr(value, "as_integer_ratio") else repr(value)


def _described(error: BaseException) -> dict[str, str]:
    trace = error.__traceback__
    while trace and trace.tb_frame.f_globals.get("__name__", "").startswith(("hud.", "importlib", "asyncio")):
        trace = trace.tb_next
    frames = traceback.extract_tb(trace)
    message = f"sys.exit({error.code!r}) was called" if isinstance(error, SystemExit) else str(error)
    if not message and frames:  # A bare `assert` has none, so its line stands in.
        message = f"{frames[-1].line} ({frames[-1].filename}:{frames[-1].lineno})"
    text = "".join(traceback.format_exception(type(error), error, trace))
    return {
        "type": type(error).__name__,
        "message": message[:_MOST_MESSAGE],
        "traceback": text[-_MOST_TRACEBACK:],
    }
