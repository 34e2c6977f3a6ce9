"""The workers of one provider: starting them as rollouts wait, and giving each rollout a slot on one."""

import asyncio
import copy
import logging
import math
import time
from collections import deque
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import asynccontextmanager, suppress
from dataclasses import dataclass, field
from functools import partial

from hud._advice import warn_once
from hud._async.tasks import cancel_and_join, uninterrupted
from hud.eval.common.errors import HostError
from hud.eval.ray.cluster import Cluster
from hud.eval.ray.needs import Needs, Node
from hud.eval.ray.probes import Probes
from hud.eval.ray.worker_handle import WorkerHandle

logger = logging.getLogger("hud.eval")

_TEND_SECONDS = 0.5
_SURVEY_SECONDS = 2
# A worker that Ray has not placed by then is taken to be waiting for room.
_PLACING_SECONDS = 20
# Nor do rollouts wait longer than this for a placed one, if others have slots.
_OPENING_SECONDS = 60
_IDLE_SECONDS = 120
_YIELD_SECONDS = 2
_MOST_UNPLACED = 64
_FAILED_STARTS = 3


@dataclass(frozen=True)
class Sizing:
    """The options of `HostedRuntime` that decide how many workers there are."""

    workers: int | None
    per_worker: int
    wait_for_nodes: float


@dataclass(eq=False)
class _WorkerGroup:
    """The workers for rollouts with the same needs, each with the time at which it was last wanted."""

    needs: Needs
    most_slots: int
    workers: dict[WorkerHandle, float] = field(default_factory=dict)
    waiting: "deque[asyncio.Future[WorkerHandle]]" = field(default_factory=deque)
    demand: int = 0
    slots: int = 1
    # How many workers the nodes could hold, and among how many the rollouts are to be shared for now.
    room: int = 0
    expected: int = 0
    failed_starts: int = 0
    without_node_since: float | None = None
    # Other work holds some of that room, so a worker that was asked for can't be counted on.
    is_crowded: bool = False
    # The nodes that have been probed since it stalled, and those that its new workers keep off.
    probed: set[str] = field(default_factory=set)
    avoided: set[str] = field(default_factory=set)


class Pool:
    """Starts and ends workers to meet the demand for slots. `prepare` makes each ready for rollouts."""

    def __init__(
        self, cluster: Cluster, sizing: Sizing, prepare: Callable[[WorkerHandle], Awaitable[None]]
    ) -> None:
        self.probes = Probes(cluster)
        self._cluster = cluster
        self._sizing = sizing
        self._prepare = prepare
        self._groups: dict[Needs, _WorkerGroup] = {}
        self._lives: dict[WorkerHandle, asyncio.Task[None]] = {}
        self._nodes: list[Node] = []
        self._refusals: dict[str, HostError] = {}
        self._next_survey = 0.0
        self._wake = asyncio.Event()

    @property
    def workers(self) -> list[WorkerHandle]:
        return list(self._lives)

    @property
    def is_idle(self) -> bool:
        return not any(group.demand for group in self._groups.values())

    @asynccontextmanager
    async def running(self) -> AsyncIterator[None]:
        tending = asyncio.create_task(self._tend())
        try:
            yield
        finally:
            await cancel_and_join(tending)
            try:
                await self.dismiss_all()
            finally:
                await self.probes.close()

    async def dismiss_all(self) -> None:
        for group in self._groups.values():
            group.workers.clear()
        await cancel_and_join(*self._lives.values())

    def clear_node_failures(self) -> None:
        """Try again the nodes that could not start the provider, as a new batch does."""
        self._refusals.clear()

    @asynccontextmanager
    async def slot(self, needs: Needs) -> AsyncIterator[WorkerHandle]:
        if (group := self._groups.get(needs)) is None:
            group = self._groups[needs] = _WorkerGroup(needs, self._sizing.per_worker)
            self._next_survey = 0
        group.demand += 1
        group.waiting.append(given := asyncio.get_running_loop().create_future())
        try:
            if len(group.workers) >= min(group.demand, group.room, self._sizing.workers or group.room) > 0:
                self._hand_out(group)
            if not given.done():
                self._wake.set()
            yield await given
        finally:
            group.demand -= 1
            if given.done() and not given.cancelled() and not given.exception():
                (worker := given.result()).taken -= 1
                if worker in group.workers:
                    group.workers[worker] = time.monotonic()
                self._hand_out(group)

    def _hand_out(self, group: _WorkerGroup) -> None:
        """Give slots on the least busy workers. None takes more than its share while others are starting."""
        while group.waiting:
            if group.waiting[0].done():
                group.waiting.popleft()
                continue
            share = math.ceil(group.demand / max(1, group.expected))
            free = (it for it in group.workers if it.is_open and it.taken < min(it.slots, share))
            if (worker := min(free, key=lambda it: it.taken, default=None)) is None:
                return
            worker.taken += 1
            group.waiting.popleft().set_result(worker)

    async def _tend(self) -> None:
        while True:
            self._wake.clear()
            try:
                if not self.is_idle and time.monotonic() >= self._next_survey:
                    await self._survey()
                self.probes.warn()
                for group in list(self._groups.values()):
                    self._adjust(group)
            except Exception as error:  # Otherwise those who wait would do so for ever.
                for group in self._groups.values():
                    _refuse(group, HostError(f"the Ray cluster failed: {error!r}"))
            with suppress(TimeoutError):
                async with asyncio.timeout(_TEND_SECONDS):
                    await self._wake.wait()

    async def _survey(self) -> None:
        self._nodes = await self._cluster.nodes()
        self._next_survey = time.monotonic() + _SURVEY_SECONDS
        self.probes.keep_to(self._nodes)
        for group in self._groups.values():
            self._measure(group)

    def _measure(self, group: _WorkerGroup) -> None:
        nodes = [node for node in self._nodes if node.id not in self._refusals]
        group.slots = group.needs.best_slots(nodes, group.most_slots)
        group.room = sum(group.needs.workers_on(node, group.slots) for node in nodes)

    def _adjust(self, group: _WorkerGroup) -> None:
        now = time.monotonic()
        self._dismiss_spare(group, now)
        self._avoid_stuck_nodes(group)
        if self._may_be_placed(group, now):
            self._start_workers(group, now)
        else:
            _refuse(group, self._no_node_for(group.needs))
        unplaced = [since for worker, since in group.workers.items() if worker.node_id is None]
        is_late = any(now - since > _PLACING_SECONDS for since in unplaced)
        group.is_crowded |= is_late and self._has_room(group)
        if is_late and group.waiting and len(unplaced) == len(group.workers):
            self._explain_stall(group)
        else:
            group.probed.clear()
        coming = sum(_is_coming(group, worker, now - since) for worker, since in group.workers.items())
        group.expected = min(coming, group.room)
        self._hand_out(group)

    def _nodes_for(self, group: _WorkerGroup) -> list[Node]:
        return [it for it in self._nodes if it.id not in self._refusals and group.needs.workers_on(it, 1)]

    def _explain_stall(self, group: _WorkerGroup) -> None:
        """Probe the nodes, and blame resources only once they have shown that they can start a process."""
        nodes = [node for node in self._nodes_for(group) if node.id not in group.avoided]
        for node in nodes:
            if node.id not in group.probed:
                group.probed.add(node.id)
                self.probes.of(node)
        if not any(map(self.probes.is_out, nodes)):
            warn_once(f"waiting for the Ray cluster to have {group.needs} free")

    def _avoid_stuck_nodes(self, group: _WorkerGroup) -> None:
        """Move waiting workers off stuck nodes, as Ray never does, unless there is no other node."""
        if stuck := {node.id for node in self.probes.stuck}:
            usable = {node.id for node in self._nodes_for(group)}
            stuck = stuck & usable if usable - stuck else set()
        if stuck != group.avoided:
            group.avoided = stuck
            for worker in [it for it in group.workers if it.node_id is None]:
                self._dismiss(group, worker)

    def _may_be_placed(self, group: _WorkerGroup, now: float) -> bool:
        if group.room or not group.demand or any(worker.is_open for worker in group.workers):
            group.without_node_since = None
            return True
        group.without_node_since = group.without_node_since or now
        return now - group.without_node_since < self._sizing.wait_for_nodes

    def _start_workers(self, group: _WorkerGroup, now: float) -> None:
        """Start enough workers for every rollout, and one for each that shares a CPU while CPUs are spare."""
        spread = min(group.demand, group.room) if group.needs == Needs() else 0
        wanted = max(spread, math.ceil(group.demand / group.slots)) - len(group.workers)
        if self._sizing.workers:
            wanted = min(wanted, self._sizing.workers - sum(len(it.workers) for it in self._groups.values()))
        # Those that no node has room for are what an autoscaler goes by.
        unplaced = sum(worker.node_id is None for worker in group.workers)
        for _ in range(min(wanted, _MOST_UNPLACED - unplaced)):
            actor = self._cluster.start_actor(group.needs, group.slots, {*self._refusals, *group.avoided})
            group.workers[worker := WorkerHandle(self._cluster, actor, group.needs, group.slots)] = now
            self._lives[worker] = asyncio.create_task(self._live(group, worker))
            self._lives[worker].add_done_callback(partial(self._lives.pop, worker))

    def _dismiss_spare(self, group: _WorkerGroup, now: float) -> None:
        others_wait = any(it.waiting for it in self._groups.values() if it is not group)
        for worker, since in list(group.workers.items()):
            is_late = worker.node_id is None and now - since > _PLACING_SECONDS
            if is_late and worker.slots > 1 and group.needs != Needs() and self._has_room(group):
                # Other work holds part of the nodes, and a narrower worker may fit beside it.
                group.most_slots = min(group.most_slots, worker.slots // 2)
                self._measure(group)
                self._dismiss(group, worker)
            elif worker.node_id is None and not group.demand and (is_late or others_wait):
                self._dismiss(group, worker)
            elif worker.is_open and not worker.taken and not group.waiting:
                patience = _YIELD_SECONDS if others_wait else _IDLE_SECONDS
                if now - since > patience and (others_wait or len(group.workers) > 1):
                    self._dismiss(group, worker)

    def _has_room(self, group: _WorkerGroup) -> bool:
        return sum(worker.node_id is not None for worker in group.workers) < group.room

    def _dismiss(self, group: _WorkerGroup, worker: WorkerHandle) -> None:
        del group.workers[worker]
        self._lives[worker].cancel()

    async def _live(self, group: _WorkerGroup, worker: WorkerHandle) -> None:
        has_opened = False
        try:
            await worker.greet()
            self._wake.set()
            await self._prepare(worker)
            has_opened, group.failed_starts = True, 0
            group.workers[worker] = time.monotonic()
            self._wake.set()
            await worker.serve()
        except Exception as error:
            if isinstance(error, HostError) and worker.node_id:
                self._refusals[worker.node_id] = error
                if any(it.is_open for it in self._lives):
                    warn_once(f"{error}; that node is left out")
            logger.info("%s", error)
            group.failed_starts += not has_opened
            if group.failed_starts >= _FAILED_STARTS and not any(it.is_open for it in group.workers):
                group.failed_starts = 0
                _refuse(group, error)
        finally:
            group.workers.pop(worker, None)
            self._next_survey = 0
            self._wake.set()
            await uninterrupted(worker.close())

    def _no_node_for(self, needs: Needs) -> HostError:
        fit = (node for node in self._nodes if needs.workers_on(node, 1))
        if refusal := next((self._refusals[node.id] for node in fit if node.id in self._refusals), None):
            return refusal
        kinds = sorted({str(node) for node in self._nodes})
        return HostError(
            f"no node of the Ray cluster has {needs}; "
            + (f"its nodes have: {'; '.join(kinds)}" if kinds else "none has the labels that were asked for")
            + ". If the cluster adds nodes on demand, pass wait_for_nodes=SECONDS"
        )


def _is_coming(group: _WorkerGroup, worker: WorkerHandle, age: float) -> bool:
    if worker.node_id is None:
        return age < _PLACING_SECONDS and not group.is_crowded
    return worker.is_open or age < _OPENING_SECONDS


def _refuse(group: _WorkerGroup, error: Exception) -> None:
    while group.waiting:
        if not (waiter := group.waiting.popleft()).done():
            waiter.set_exception(copy.copy(error))
