"""What the mishaps that daemons report mean for one task's grade."""

from typing import Self

from hud.environment.internals import Internals
from hud.environment.serving.yields import Result
from hud.protocol.errors import Failure, KnownFaultError


class Incidents:
    """The incidents of one task. A server may have had earlier tasks, whose own don't count."""

    def __init__(self, internals: Internals, earlier: list[KnownFaultError]) -> None:
        self._internals = internals
        self._earlier = earlier

    @classmethod
    async def from_now(cls, internals: Internals) -> Self:
        return cls(internals, await internals.incidents())

    async def raise_any(self) -> None:
        """Raise the one that matters most, if there is one."""
        if incident := await self.foremost():
            raise incident

    async def explain(self, error: Exception) -> None:
        """Raise the incident that may have caused a template's error, unless that has a cause of its own."""
        failure = Failure.of(error)
        if failure.fault == "environment" and not failure.is_outage and (incident := await self.foremost()):
            raise incident from error

    async def applied_to(self, grade: Result) -> Result:
        """Give the grade with the agent's incident noted in it, or raise one that makes the grade unfair."""
        incident = await self.foremost()
        if incident is None or (incident.fault != "agent" and grade["score"] >= 1):
            return grade
        if incident.fault != "agent" or grade.get("isError"):
            raise incident
        return grade | {"agent_error": Failure.of(incident).to_reply().to_wire()}

    async def foremost(self) -> KnownFaultError | None:
        """Give the first, or the agent's first, which leaves it no excuse."""
        new = [it for it in await self._internals.incidents() if it not in self._earlier]
        return min(new, key=lambda it: it.fault != "agent", default=None)
