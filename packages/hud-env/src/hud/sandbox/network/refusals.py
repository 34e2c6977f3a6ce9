"""The connections that a rollout's network rules have stopped."""

from hud.protocol.network import NetworkPhase, Refusal

NETWORK_IS_OFF = "the network is off"

_MOST_IN_A_PHASE = 100


class Refusals:
    """A bounded list that has each host and port once for each phase."""

    def __init__(self) -> None:
        self.phase: NetworkPhase = "agent"
        self._found: dict[NetworkPhase, dict[tuple[str, int], str]] = {}

    def note(self, host: str, port: int, reason: str) -> None:
        """Add one to the current phase."""
        if len(found := self._found.setdefault(self.phase, {})) < _MOST_IN_A_PHASE:
            found.setdefault((host, port), reason)

    def take(self) -> list[Refusal]:
        """Give those since the last call."""
        found, self._found = self._found, {}
        return [
            Refusal(host=host, port=port, phase=phase, reason=reason)
            for phase, reasons in found.items()
            for (host, port), reason in reasons.items()
        ]
