"""Which module, imported in a new process, would declare an environment as it stands now."""

import inspect
from typing import Any, TypeAlias

# A module's globals.
Namespace: TypeAlias = dict[str, Any]


class Provenance:
    """A record of the modules that were being imported as each part of an environment was declared."""

    def __init__(self) -> None:
        self._creator = next(iter(_being_imported()), {})
        # For each later declaration that importing the creator would miss, the modules that lead to it.
        self._additions: list[tuple[object, list[Namespace]]] = []

    def note(self, subject: object = None) -> None:
        """Record a declaration: of the template `subject`, or else of something that all templates need."""
        importers = _being_imported()
        if not any(module is self._creator for module in importers):
            self._additions.append((subject, importers))

    def modules_for(self, template: object) -> list[Namespace]:
        """Return the modules whose import declares `template` and all that it needs, most specific first."""
        needs = [modules for subject, modules in self._additions if subject is None or subject is template]
        if not needs:
            return [self._creator]
        return [one for one in needs[0] if all(any(one is other for other in need) for need in needs)]


def _being_imported() -> list[Namespace]:
    """The modules whose top level is running, innermost first."""
    modules = []
    frame = inspect.currentframe()
    while frame:
        if frame.f_code.co_name == "<module>":
            modules.append(frame.f_globals)
        frame = frame.f_back
    return modules
