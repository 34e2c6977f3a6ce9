"""The network rules of one rollout's containers, each of which a guest keeps with its firewall."""

from collections.abc import AsyncIterator, Mapping, Sequence
from contextlib import AsyncExitStack, asynccontextmanager, suppress
from dataclasses import dataclass
from ipaddress import IPv4Network
from typing import Any

from hud.eval.containers.attached import AttachedContainer
from hud.protocol.errors import InfrastructureError
from hud.protocol.network import PUBLIC, NetworkPhase, Refusal, Rule
from hud.sandbox.network.proxy import Proxy, serving_proxy
from hud.sandbox.network.refusals import NETWORK_IS_OFF, Refusals
from hud.sandbox.network.variables import PORT, proxy_variables
from hud.sandbox.wire import encode

_WAYS_ROUND = {"ALL", "NET_ADMIN", "NET_RAW"}
_DNS_PORT = 53


@dataclass(eq=False)
class _Kept:
    sandbox: AttachedContainer
    proxy: Proxy | None


class Network:
    """The rules of some containers, of which one holds at a time.

    Args:
        rules: All that will hold. Containers start under the first.
        refusals: Where to note what is refused.

    Attributes:
        subnets: Those of a Compose project, whose services may reach each other.
        names: Those services' names.
    """

    def __init__(self, rules: Sequence[Rule], refusals: Refusals | None = None) -> None:
        self.rule = rules[0]
        self.refusals = refusals or Refusals()
        self.subnets: list[IPv4Network] = []
        self.names: list[str] = []
        self._rules = rules
        self._kept: list[_Kept] = []

    @property
    def is_ruled(self) -> bool:
        """Whether any of the rules keeps anything out of reach."""
        return any(rule != PUBLIC for rule in self._rules)

    @property
    def is_ever_public(self) -> bool:
        """Whether any of the rules lets a container reach out by itself."""
        return PUBLIC in self._rules

    @property
    def has_proxy(self) -> bool:
        """Whether any of the rules is a list."""
        return any(rule.mode == "allow" for rule in self._rules)

    @property
    def variables(self) -> dict[str, str]:
        """What a container's programs need in order to reach the allowed hosts."""
        return self._variables_for([])

    def _variables_for(self, own: Sequence[str]) -> dict[str, str]:
        lists = [rule for rule in self._rules if rule.mode == "allow"]
        return proxy_variables(lists, [*own, *self.names, *map(str, self.subnets)]) if lists else {}

    def afresh(self) -> "Network":
        """Give the same rules, from the first, for other containers of the rollout."""
        return Network(self._rules, self.refusals)

    def plan(
        self, ports: Sequence[int], *, is_internal: bool = False, routeless_at: str | None = None
    ) -> bytes:
        """Give the end of a guest's plan. The servers on `ports` may answer whoever reaches them.

        `routeless_at` is the own address of a container whose every route leads to its loopback.
        """
        # A subnet's first address is the engine's machine.
        peers = [str(address) for subnet in self.subnets for address in (subnet[2], subnet[-2])]
        peers += ["127.0.0.0", "127.255.255.255", routeless_at, routeless_at] if routeless_at else []
        proxy_port = PORT if self.has_proxy and not is_internal else 0
        return encode(
            list(map(str, ports)), peers, bool(routeless_at), is_internal or self.rule != PUBLIC, proxy_port
        )

    @asynccontextmanager
    async def keeping(self, sandbox: AttachedContainer) -> AsyncIterator[None]:
        """Have a container that was started with `plan` follow each change."""
        async with AsyncExitStack() as stack:
            kept = _Kept(sandbox, None)
            if self.has_proxy:
                # Its own name and addresses are known only now.
                sandbox.default_env = self._variables_for(await sandbox.container.own_names())
                serving = serving_proxy(sandbox, self.refusals, has_peers=bool(self.subnets))
                kept.proxy = await stack.enter_async_context(serving)
                await kept.proxy.keep(self.rule, is_open=self.rule == PUBLIC)
            self._kept.append(kept)
            stack.callback(self._kept.remove, kept)
            yield
            await self._look_at(kept)

    async def change(self, rule: Rule, phase: NetworkPhase) -> None:
        """Go over to another of the rules."""
        for kept in list(self._kept):
            await self._keep(kept, rule)
        self.rule, self.refusals.phase = rule, phase

    async def enter(self, phase: NetworkPhase) -> None:
        """Do nothing, since whoever made this knows best when a phase begins."""

    async def take_refusals(self) -> list[Refusal]:
        """Give the connections that were refused since the last call."""
        for kept in list(self._kept):
            await self._look_at(kept)
        return self.refusals.take()

    async def _look_at(self, kept: _Kept) -> None:
        with suppress(InfrastructureError, OSError):  # A lost container is reported by whatever needs it.
            await self._keep(kept, self.rule)

    async def _keep(self, kept: _Kept, rule: Rule) -> None:
        for host, port in await kept.sandbox.set_firewall(is_closed=rule != PUBLIC):
            reason = "it did not use the proxy" if self.rule.mode == "allow" else NETWORK_IS_OFF
            self.refusals.note(host, port, "DNS is closed" if port == _DNS_PORT else reason)
        if kept.proxy:
            await kept.proxy.keep(rule, is_open=rule == PUBLIC)


class PhasedNetwork(Network):
    """The network of an environment that is served elsewhere, so that only its client knows the phase."""

    def __init__(self, rules: Mapping[NetworkPhase, Rule]) -> None:
        super().__init__([rules["agent"], rules["grading"]])
        self._by_phase = rules

    async def enter(self, phase: NetworkPhase) -> None:
        await self.change(self._by_phase[phase], phase)


def check_powers(host_config: Mapping[str, Any], who: str) -> None:
    """Raise `ValueError` if a container with these options could get round its network rules."""
    added = {name.upper().removeprefix("CAP_") for name in host_config.get("CapAdd") or ()} & _WAYS_ROUND
    if host_config.get("Privileged") or added:
        power = f"has the capability {min(added)}" if added else "is privileged"
        raise ValueError(f"{who} {power}, so it could get round its network rules")
