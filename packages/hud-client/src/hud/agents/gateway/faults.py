"""Whose fault it is when the model's server fails or refuses a harness's request."""

from collections.abc import Hashable
from dataclasses import dataclass

import httpx2

from hud.agents.gateway.call import Call
from hud.agents.gateway.upstream import RefusedError, TooSlowError, Upstream
from hud.agents.loop.failures import ContextFull, MalformedCallError, RunEnded, TransientError
from hud.agents.loop.wordings import find
from hud.agents.run import Run, live_state
from hud.protocol.errors import InfrastructureError


@dataclass
class _Owed:
    """A request that the server has failed, and that the harness has had no answer to since."""

    call: Call
    problem: str
    may_be_its_own: bool
    cuts: int = 0


class Faults:
    """The failures of one turn.

    Attributes:
        has_acted: Whether the model has had any say in what the sandbox holds or asks for.
    """

    def __init__(self, run: Run, upstream: Upstream) -> None:
        self.has_acted = bool(live_state(run).turn > 1 or run.parent)
        self._run, self._upstream = run, upstream
        self._owed: dict[Hashable, _Owed] = {}

    def failure(self, message: str) -> InfrastructureError:
        """Give the error for a failure that leaves the run ungraded, and that the model may have caused."""
        error = InfrastructureError(message)
        error.after_agent = self.has_acted
        return error

    def is_owed(self, call: Call) -> bool:
        return call.asked.key in self._owed

    def owe(self, call: Call, error: RefusedError | TransientError) -> None:
        """Note that the server has failed a request."""
        earlier, has_begun = self._owed.get(call.asked.key), call.exchange.has_begun
        cuts = (earlier.cuts if earlier else 0) + has_begun
        self._owed[call.asked.key] = _Owed(call, str(error), _may_be_of_the_request(error, has_begun), cuts)

    def give_up(self, call: Call, problem: str) -> None:
        """Note that a request will not be waited for."""
        self._owed.setdefault(call.asked.key, _Owed(call, problem, may_be_its_own=True))

    def settle(self, call: Call) -> None:
        """Note that the harness has had an answer to a request."""
        self._owed.pop(call.asked.key, None)

    async def outage(self, call: Call, error: InfrastructureError) -> InfrastructureError:
        """Say in the error for an owed request whether the model may have caused it to escape its grade."""
        owed = self._owed.get(call.asked.key)
        with live_state(self._run).off_the_clock():
            is_suspect = owed is not None and owed.may_be_its_own and self.has_acted
            error.after_agent = is_suspect and await self._upstream.is_up(call.api)
        return error

    async def check_cuts(self, call: Call) -> None:
        """Raise `InfrastructureError` if the answer to a request has been cut too often."""
        if (owed := self._owed.get(call.asked.key)) and owed.cuts > self._upstream.config.max_retries:
            raise await self.outage(call, InfrastructureError(f"{owed.problem} ({owed.cuts} times)"))

    async def check_settled(self) -> None:
        """Raise `InfrastructureError` if a request is owed to a harness that has ended."""
        for owed in self._owed.values():
            error = InfrastructureError(f"{owed.problem}, and the harness went without")
            raise await self.outage(owed.call, error)

    def unanswered(self) -> InfrastructureError | None:
        """Give the error for a harness whose time has run out after the server failed it, if it has."""
        for owed in self._owed.values():
            error = InfrastructureError(f"{owed.problem}, and the harness's time ran out")
            error.after_agent = owed.may_be_its_own and self.has_acted
            return error
        return None

    async def check_server(self, call: Call, refusal: InfrastructureError) -> None:
        """Raise `InfrastructureError` unless a server that has refused a request works for another.

        Its words don't settle that: they may quote the request, which could then pass for a bad key.
        """
        # This is on the agent's clock, which it could otherwise stop by sending invalid requests.
        if (refusal.after_agent or self.has_acted) and await self._upstream.is_up(call.api):
            return
        if refusal.after_agent:
            raise InfrastructureError(f"{refusal}, and it refuses a plain greeting too")
        raise refusal

    def check_refusal(self, error: RefusedError) -> None:
        """Raise `InfrastructureError` if a refusal that stands is for the account or the setup."""
        failure = error.failure
        if isinstance(failure, ContextFull) and failure.shorter_reply_may_fit and not self.has_acted:
            raise InfrastructureError(f"the harness asks for a longer reply than fits: {failure}")
        # A limit on credit or tokens may let a greeting through.
        is_of_the_account = error.status in (401, 402, 403, 429) or (
            error.status == 413 and find("too_large", error.text)
        )
        if not is_models_doing(failure) and (is_of_the_account or find("bad_setup", error.text)):
            raise self.failure(str(failure))


def is_models_doing(failure: Exception) -> bool:
    """Whether the server has given a reason that lies in the model's own turns."""
    return isinstance(failure, RunEnded | MalformedCallError)


def _may_be_of_the_request(error: RefusedError | TransientError, is_within_a_stream: bool) -> bool:
    """Some servers answer 5xx to what they can't parse, and a model can make a reply empty or endless."""
    if isinstance(error, RefusedError):
        return error.status >= 500 and not getattr(error.failure, "is_overloaded", False)
    is_cut = is_within_a_stream or isinstance(error.__cause__, httpx2.HTTPError)
    return isinstance(error, TooSlowError) or not is_cut
