"""The workers of one provider: starting them as rollouts wait, and giving each rollout a seat on one."""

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
from hud.eval.host import HostError
from hud.eval.runtime.hosted.cluster import Cluster
from hud.eval.runtime.hosted.needs import Needs, Node
from hud.eval.runtime.hosted.probes import Probes
from hud.eval.runtime.hosted.remote import Remote
from hud.lifetime.tasks import cancel_and_join, uninterrupted

logger = logging.getLogger("hud.eval")

_TEND_SECONDS = 0.5
_SURVEY_SECONDS = 2
# A worker that Ray has not placed by then is taken to be waiting for room.
_PLACING_SECONDS = 20
# Nor do rollouts wait longer than this for a placed one, if others have seats.
_OPENING_SECONDS = 60
_IDLE_SECONDS = 120
_YIELD_SECONDS = 2
_MOST_UNPLACED = 64
_FAILED_STARTS = 3


@dataclass(frozen=True)
class Sizing:
    workers: int | None
    per_worker: int
    wait_for_nodes: float


@dataclass(eq=False)
class _Crew:
    """The workers for rollouts with the same needs, each with the time at which it was last wanted."""

    needs: Needs
    most_seats: int
    workers: dict[Remote, float] = field(default_factory=dict)
    waiting: "deque[asyncio.Future[Remote]]" = field(default_factory=deque)
    demand: int = 0
    seats: int = 1
    # How many workers the nodes could hold, and among how many the rollouts are to be shared for now.
    room: int = 0
    expected: int = 0
    failed_starts: int = 0
    homeless_since: float | None = None
    # Other work holds some of that room, so a worker that was asked for can't be counted on.
    is_crowded: bool = False
    # The nodes that have been probed since it stalled, and those that its new workers keep off.
    probed: set[str] = field(default_factory=set)
    avoided: set[str] = field(default_factory=set)


class Pool:
    def __init__(
        self, cluster: Cluster, sizing: Sizing, prepare: Callable[[Remote], Awaitable[None]]
    ) -> None:
        self.probes = Probes(cluster)
        self._cluster = cluster
        self._sizing = sizing
        self._prepare = prepare
        self._crews: dict[Needs, _Crew] = {}
        self._lives: dict[Remote, asyncio.Task[None]] = {}
        self._nodes: list[Node] = []
        self._refusals: dict[str, HostError] = {}
        self._next_survey = 0.0
        self._wake = asyncio.Event()

    @property
    def workers(self) -> list[Remote]:
        return list(self._lives)

    @property
    def is_idle(self) -> bool:
        return not any(crew.demand for crew in self._crews.values())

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
        for crew in self._crews.values():
            crew.workers.clear()
        await cancel_and_join(*self._lives.values())

    def forgive(self) -> None:
        """A new batch tries again the nodes that could not start the provider."""
        self._refusals.clear()

    @asynccontextmanager
    async def seat(self, needs: Needs) -> AsyncIterator[Remote]:
        if (crew := self._crews.get(needs)) is None:
            crew = self._crews[needs] = _Crew(needs, self._sizing.per_worker)
            self._next_survey = 0
        crew.demand += 1
        crew.waiting.append(given := asyncio.get_running_loop().create_future())
        try:
            if len(crew.workers) >= min(crew.demand, crew.room, self._sizing.workers or crew.room) > 0:
                self._hand_out(crew)
            if not given.done():
                self._wake.set()
            yield await given
        finally:
            crew.demand -= 1
            if given.done() and not given.cancelled() and not given.exception():
                (worker := given.result()).taken -= 1
                if worker in crew.workers:
                    crew.workers[worker] = time.monotonic()
                self._hand_out(crew)

    def _hand_out(self, crew: _Crew) -> None:
        """To the least busy. None takes more than its share while others are about to start."""
        while crew.waiting:
            if crew.waiting[0].done():
                crew.waiting.popleft()
                continue
            share = math.ceil(crew.demand / max(1, crew.expected))
            free = (it for it in crew.workers if it.is_open and it.taken < min(it.seats, share))
            if (worker := min(free, key=lambda it: it.taken, default=None)) is None:
                return
            worker.taken += 1
            crew.waiting.popleft().set_result(worker)

    async def _tend(self) -> None:
        while True:
            self._wake.clear()
            try:
                if not self.is_idle and time.monotonic() >= self._next_survey:
                    await self._survey()
                self.probes.warn()
                for crew in list(self._crews.values()):
                    self._adjust(crew)
            except Exception as error:  # Otherwise those who wait would do so for ever.
                for crew in self._crews.values():
                    _refuse(crew, HostError(f"the Ray cluster failed: {error!r}"))
            with suppress(TimeoutError):
                async with asyncio.timeout(_TEND_SECONDS):
                    await self._wake.wait()

    async def _survey(self) -> None:
        self._nodes = await self._cluster.nodes()
        self._next_survey = time.monotonic() + _SURVEY_SECONDS
        self.probes.keep_to(self._nodes)
        for crew in self._crews.values():
            self._measure(crew)

    def _measure(self, crew: _Crew) -> None:
        nodes = [node for node in self._nodes if node.id not in self._refusals]
        crew.seats = crew.needs.best_seats(nodes, crew.most_seats)
        crew.room = sum(crew.needs.workers_on(node, crew.seats) for node in nodes)

    def _adjust(self, crew: _Crew) -> None:
        now = time.monotonic()
        self._dismiss_spare(crew, now)
        self._avoid_stuck_nodes(crew)
        if self._may_be_placed(crew, now):
            self._hire(crew, now)
        else:
            _refuse(crew, self._no_node_for(crew.needs))
        unplaced = [since for worker, since in crew.workers.items() if worker.node_id is None]
        is_late = any(now - since > _PLACING_SECONDS for since in unplaced)
        crew.is_crowded |= is_late and self._has_room(crew)
        if is_late and crew.waiting and len(unplaced) == len(crew.workers):
            self._explain_stall(crew)
        else:
            crew.probed.clear()
        coming = sum(_is_coming(crew, worker, now - since) for worker, since in crew.workers.items())
        crew.expected = min(coming, crew.room)
        self._hand_out(crew)

    def _nodes_for(self, crew: _Crew) -> list[Node]:
        return [it for it in self._nodes if it.id not in self._refusals and crew.needs.workers_on(it, 1)]

    def _explain_stall(self, crew: _Crew) -> None:
        """Resources are to blame only once the nodes have shown that they can start a process."""
        nodes = [node for node in self._nodes_for(crew) if node.id not in crew.avoided]
        for node in nodes:
            if node.id not in crew.probed:
                crew.probed.add(node.id)
                self.probes.of(node)
        if not any(map(self.probes.is_out, nodes)):
            warn_once(f"waiting for the Ray cluster to have {crew.needs} free")

    def _avoid_stuck_nodes(self, crew: _Crew) -> None:
        """Ray never moves a worker off one. With no other node it stays, since that may only be slow."""
        if stuck := {node.id for node in self.probes.stuck}:
            usable = {node.id for node in self._nodes_for(crew)}
            stuck = stuck & usable if usable - stuck else set()
        if stuck != crew.avoided:
            crew.avoided = stuck
            for worker in [it for it in crew.workers if it.node_id is None]:
                self._dismiss(crew, worker)

    def _may_be_placed(self, crew: _Crew, now: float) -> bool:
        if crew.room or not crew.demand or any(worker.is_open for worker in crew.workers):
            crew.homeless_since = None
            return True
        crew.homeless_since = crew.homeless_since or now
        return now - crew.homeless_since < self._sizing.wait_for_nodes

    def _hire(self, crew: _Crew, now: float) -> None:
        """Enough to seat every rollout. Those that share a CPU get one each while the nodes have more."""
        spread = min(crew.demand, crew.room) if crew.needs == Needs() else 0
        wanted = max(spread, math.ceil(crew.demand / crew.seats)) - len(crew.workers)
        if self._sizing.workers:
            wanted = min(wanted, self._sizing.workers - sum(len(it.workers) for it in self._crews.values()))
        # Those that no node has room for are what an autoscaler goes by.
        unplaced = sum(worker.node_id is None for worker in crew.workers)
        for _ in range(min(wanted, _MOST_UNPLACED - unplaced)):
            actor = self._cluster.start_actor(crew.needs, crew.seats, {*self._refusals, *crew.avoided})
            crew.workers[worker := Remote(self._cluster, actor, crew.needs, crew.seats)] = now
            self._lives[worker] = asyncio.create_task(self._live(crew, worker))
            self._lives[worker].add_done_callback(partial(self._lives.pop, worker))

    def _dismiss_spare(self, crew: _Crew, now: float) -> None:
        others_wait = any(it.waiting for it in self._crews.values() if it is not crew)
        for worker, since in list(crew.workers.items()):
            is_late = worker.node_id is None and now - since > _PLACING_SECONDS
            if is_late and worker.seats > 1 and crew.needs != Needs() and self._has_room(crew):
                # Other work holds part of the nodes, and a narrower worker may fit beside it.
                crew.most_seats = min(crew.most_seats, worker.seats // 2)
                self._measure(crew)
                self._dismiss(crew, worker)
            elif worker.node_id is None and not crew.demand and (is_late or others_wait):
                self._dismiss(crew, worker)
            elif worker.is_open and not worker.taken and not crew.waiting:
                patience = _YIELD_SECONDS if others_wait else _IDLE_SECONDS
                if now - since > patience and (others_wait or len(crew.workers) > 1):
                    self._dismiss(crew, worker)

    def _has_room(self, crew: _Crew) -> bool:
        return sum(worker.node_id is not None for worker in crew.workers) < crew.room

    def _dismiss(self, crew: _Crew, worker: Remote) -> None:
        del crew.workers[worker]
        self._lives[worker].cancel()

    async def _live(self, crew: _Crew, worker: Remote) -> None:
        has_opened = False
        try:
            await worker.greet()
            self._wake.set()
            await self._prepare(worker)
            has_opened, crew.failed_starts = True, 0
            crew.workers[worker] = time.monotonic()
            self._wake.set()
            await worker.serve()
        except Exception as error:
            if isinstance(error, HostError) and worker.node_id:
                self._refusals[worker.node_id] = error
                if any(it.is_open for it in self._lives):
                    warn_once(f"{error}; that node is left out")
            logger.info("%s", error)
            crew.failed_starts += not has_opened
            if crew.failed_starts >= _FAILED_STARTS and not any(it.is_open for it in crew.workers):
                crew.failed_starts = 0
                _refuse(crew, error)
        finally:
            crew.workers.pop(worker, None)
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


def _is_coming(crew: _Crew, worker: Remote, age: float) -> bool:
    if worker.node_id is None:
        return age < _PLACING_SECONDS and not crew.is_crowded
    return worker.is_open or age < _OPENING_SECONDS


def _refuse(crew: _Crew, error: Exception) -> None:
    while crew.waiting:
        if not (waiter := crew.waiting.popleft()).done():
            waiter.set_exception(copy.copy(error))
