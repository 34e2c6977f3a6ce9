"""Run the benchmarks, print their tables, and put them and the plot into docs/performance.md."""

import compileall
import importlib
import multiprocessing
from concurrent.futures import ProcessPoolExecutor

import click

import hud
from benchmarks import report
from tests.support.programs import ROOT

# With the rounds of each.
SUITES = {
    "tunnels": 7,
    "links": 5,
    "rollouts": 5,
    "workspaces": 5,
    "desktop": 5,
    "video": 7,
    "browsers": 5,
    "jobs": 5,
    "containers": 3,
    "gyms": 3,
    "harbor": 2,
    "native": 3,
    "snapshots": 5,
    "models": 3,
    "gateway": 5,
    "viewer": 5,
    "cluster": 7,
}
PAGE = ROOT / "docs" / "performance.md"


@click.command()
@click.argument("suites", nargs=-1, type=click.Choice(list(SUITES)))
@click.option("--rounds", type=click.IntRange(min=1), help="In place of each suite's own number.")
@click.option("--large/--no-large", default=True, help="Also run the cases with thousands of connections.")
@click.option("--write/--no-write", default=True, help="Update the docs.")
def main(suites: tuple[str, ...], rounds: int | None, large: bool, write: bool) -> None:
    """Measure SUITES, or all of them. Run nothing else meanwhile."""
    for folder in hud.__path__:  # as installing does, and as the peers have it
        compileall.compile_dir(folder, quiet=1)
    for name in suites or SUITES:
        suite = importlib.import_module(f"benchmarks.{name}")
        tables = report.table(suite.measure(rounds or SUITES[name]))
        if large and hasattr(suite, "measure_large"):
            # Memory that earlier suites left here would count as the case's, even in a child's peak.
            with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as fresh:
                tables += "\n\n" + report.figures_table(fresh.submit(suite.measure_large).result())
        click.echo(f"\n## {name}\n\n{tables}")
        if write:
            before, marker, rest = PAGE.read_text().partition(f"<!-- {name} -->\n")
            PAGE.write_text(f"{before}{marker}{tables}\n{rest[rest.index('<!-- end -->') :]}")
            report.plot(PAGE.read_text(), PAGE.with_suffix(".png"))


if __name__ == "__main__":
    main()
