"""The `hud doctor` command."""

import json
import logging
from functools import partial
from importlib.metadata import entry_points

import click

from hud._advice import logger
from hud._command_errors import printable
from hud.cli.doctor import machine
from hud.cli.doctor.checks import Check, Finding, broken, run_checks
from hud.cli.doctor.extras import extra_checks


@click.command("doctor")
@click.option("--json", "as_json", is_flag=True, help="Write one JSON object to stdout, and nothing else.")
def command(as_json: bool) -> None:
    """Show what this machine can do, and the fix for each lack.

    It checks workspace isolation, limits, the browser, the desktop and the extras. With hud-eval, it also
    checks Docker, native sandboxes and which model keys are set. It never shows a key, and contacts nothing
    but your Docker engine. A lack is not an error, so the exit code is 0.

    \b
    Examples:
      hud doctor
      hud doctor --json
      DOCKER_HOST=ssh://me@builder hud doctor
    """
    # The findings say what a run would warn of.
    logger.setLevel(logging.ERROR)
    findings = run_checks({**machine.CHECKS, **_added_checks(), **extra_checks()})
    if as_json:
        abilities = {
            name: {"available": it.fix is None, "detail": it.detail, "fix": it.fix}
            for name, it in findings.items()
        }
        click.echo(json.dumps({"abilities": abilities}))
    else:
        _show(findings)


def _added_checks() -> dict[str, Check]:
    """Load the other distributions' checks. Each entry point names a mapping from abilities to checks."""

    async def report(error: Exception) -> Finding:
        return broken(error)

    checks: dict[str, Check] = {}
    for entry in sorted(entry_points(group="hud.doctor"), key=lambda it: it.name):
        try:
            checks |= entry.load()
        except Exception as error:
            checks[entry.name] = partial(report, error)
    return checks


def _show(findings: dict[str, Finding]) -> None:
    width = max(map(len, findings))
    for name, finding in findings.items():
        click.echo(printable(f"{name:{width}}  {'yes' if finding.fix is None else 'no':3}  {finding.detail}"))
        for line in (finding.fix or "").splitlines():
            click.echo(printable(f"{'':{width}}       {line}"))
