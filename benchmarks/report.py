"""Samples as Markdown tables, and as a plot."""

import re
from collections.abc import Mapping
from pathlib import Path
from statistics import median

from matplotlib.figure import Figure

from benchmarks.harness import Samples

# Other contestants are limits or variants of ourselves, and are left out of the plot.
_PEERS = ("original", "HAProxy", "Inspect")
_SPREAD = re.compile(r"\*\*(.+)\*\* \((.+) to (.+)\)")


def ratios(by_contestant: Mapping[str, list[float]], peer: str) -> list[float]:
    """Ours over the peer's, round by round."""
    return [ours / theirs for ours, theirs in zip(by_contestant["ours"], by_contestant[peer], strict=True)]


def table(samples: Samples) -> str:
    names = list(dict.fromkeys(name for metric in samples.values() for name in metric))
    peers = [name for name in names if name not in ("ours", "direct")]
    rows = [
        ["", *names, *(f"ours ÷ {peer}" for peer in peers)],
        ["---", *["---:"] * (len(names) + len(peers))],
    ]
    for metric, values in samples.items():
        medians = [_number(median(values[name])) if values.get(name) else "" for name in names]
        rows.append(
            [metric, *medians, *(_spread(ratios(values, peer)) if values.get(peer) else "" for peer in peers)]
        )
    return _markdown(rows)


def figures_table(figures: Mapping[str, float]) -> str:
    return _markdown(
        [["", ""], ["---", "---:"], *([name, _number(value)] for name, value in figures.items())]
    )


def plot(page: str, path: Path) -> None:
    """For each metric of the page's tables, how many times better we are than each peer."""
    metrics = _ratios_in(page)
    figure = Figure(figsize=(10, 0.3 * len(metrics) + 1.2), layout="constrained")
    axes = figure.subplots()
    for index, peer in enumerate(_PEERS):
        label: str | None = peer
        for row, (metric, values) in enumerate(metrics.items()):
            if values.get(peer):
                gains = [ratio if "/s)" in metric else 1 / ratio for ratio in values[peer]]
                axes.plot([min(gains), max(gains)], [row, row], color=f"C{index}", alpha=0.4, linewidth=3)
                axes.plot(median(gains), row, "os^D"[index % 4], color=f"C{index}", label=label)
                label = None
    axes.axvline(1, color="black", linewidth=1)
    axes.set_xscale("log")
    axes.xaxis.set_major_formatter("{x:g}")
    axes.set_yticks(
        range(len(metrics)), [metric.rpartition(" (")[0] or metric for metric in metrics], fontsize=8
    )
    axes.set_ylim(len(metrics) - 0.5, -0.5)
    axes.set_xlabel("times better than the peer (median, and range over rounds)")
    axes.grid(alpha=0.25)
    axes.spines[["top", "right"]].set_visible(False)
    axes.legend(title="Peer", loc="upper right")
    figure.savefig(path, dpi=110)


def _ratios_in(page: str) -> dict[str, dict[str, list[float]]]:
    """The median and the range of each ratio to a peer, by metric."""
    found: dict[str, dict[str, list[float]]] = {}
    columns: list[str] = []
    for line in page.splitlines():
        metric, *cells = (cell.strip() for cell in line.removeprefix("|").split("|"))
        if not metric:
            columns = [cell.removeprefix("ours ÷ ") for cell in cells]
        for peer, cell in zip(columns, cells, strict=False):
            if peer in _PEERS and (spread := _SPREAD.fullmatch(cell.replace(",", ""))):
                found.setdefault(metric, {})[peer] = list(map(float, spread.groups()))
    return found


def _spread(values: list[float]) -> str:
    return f"**{_number(median(values))}** ({_number(min(values))} to {_number(max(values))})"


def _number(value: float) -> str:
    return f"{value:,.0f}" if abs(value) >= 100 else f"{value:.3g}"


def _markdown(rows: list[list[str]]) -> str:
    return "\n".join(f"| {' | '.join(row)} |" for row in rows)
