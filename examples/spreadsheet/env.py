"""Total an order in Gnumeric. The grader reads the file that the agent saves, and not the screen.

Needs: apt-get install tigervnc-standalone-server openbox fonts-dejavu-core gnumeric
Run:   hud eval env.py agent.py:solve --video
"""

import gzip
import random
import re
from xml.etree import ElementTree
from xml.sax.saxutils import escape

from hud import Environment

NAMESPACE = "http://www.gnumeric.org/v10.dtd"
ITEMS = ["Bolts", "Nuts", "Washers", "Rivets", "Hinges", "Springs"]
NUMBER, TEXT, FORMULA = "40", "60", None
TO_CSV = (
    "ssconvert --recalc --import-type=Gnumeric_XmlIO:sax --export-type=Gnumeric_stf:stf_csv fd://0 fd://1"
)

# Each cell's type and content, by its row and column.
Cells = dict[tuple[int, int], tuple[str | None, str]]

env = Environment(name="spreadsheet")
# Gnumeric's file dialogs reach only this workspace. Run it with -c capabilities=screen to withhold the shell.
workspace = env.workspace()
desktop = env.desktop(workspace=workspace)


def order_of(counts: list[int]) -> Cells:
    cells: Cells = {(0, 0): (TEXT, "Item"), (0, 1): (TEXT, "Count"), (len(counts) + 1, 0): (TEXT, "Total")}
    for row, count in enumerate(counts, 1):
        cells |= {(row, 0): (TEXT, ITEMS[row - 1]), (row, 1): (NUMBER, str(count))}
    return cells


def workbook(cells: Cells) -> str:
    body = ""
    for (row, column), (kind, text) in cells.items():
        typed = f' ValueType="{kind}"' if kind else ""
        body += f'<Cell Row="{row}" Col="{column}"{typed}>{escape(text)}</Cell>'
    names = "<SheetNameIndex><SheetName>Order</SheetName></SheetNameIndex>"
    sheets = f"<Sheets><Sheet><Name>Order</Name><Cells>{body}</Cells></Sheet></Sheets>"
    book = re.sub(r"<(/?)", r"<\1gnm:", f'<Workbook xmlns:gnm="{NAMESPACE}">{names}{sheets}</Workbook>')
    return f'<?xml version="1.0"?>{book}'


def cells_in(saved: bytes) -> Cells:
    try:
        root = ElementTree.fromstring(gzip.decompress(saved) if saved.startswith(b"\x1f\x8b") else saved)
        found = root.findall(".//Sheet[Name='Order']/Cells/Cell", {"": NAMESPACE})
        return {
            (int(it.attrib["Row"]), int(it.attrib["Col"])): (it.get("ValueType"), it.text or "")
            for it in found
        }
    except Exception:  # Whatever else the agent has left there is no spreadsheet.
        return {}


async def adds_up(formula: str, rows: int) -> bool:
    """Gnumeric works it out on counts that the agent has never seen, so any right way to write it passes."""
    counts = random.sample(range(1000, 100_000), rows)
    book = workbook(order_of(counts) | {(rows + 1, 1): (FORMULA, formula)})
    result = await workspace.run(TO_CSV, input=book, max_wait=60)
    if result.returncode:
        raise RuntimeError(f"ssconvert failed: {result.stderr!r}")
    return f"Total,{sum(counts)}".encode() in result.stdout.splitlines()


@env.template(description="Add a formula to a spreadsheet, and save it.")
async def total(rows: int):
    cells = order_of(random.sample(range(2, 100), rows))
    await workspace.run("cat > order.gnumeric", input=workbook(cells))
    command = ["gnumeric", "--no-splash", "order.gnumeric"]
    async with await desktop.launch(*command, window="order", maximize=True) as gnumeric:
        yield "Beside Total, add up the counts with the SUM function. Edit no other cell, and save."

        saved = cells_in((await workspace.run("cat order.gnumeric", max_wait=10)).stdout)
        kind, formula = saved.pop((rows + 1, 1), (TEXT, ""))
        is_sum = saved == cells and kind is FORMULA and "sum(" in formula.lower()
        if not is_sum and gnumeric.returncode:  # The agent may have had no chance to save.
            raise RuntimeError(f"Gnumeric crashed with code {gnumeric.returncode}: {gnumeric.output}")
        yield is_sum and await adds_up(formula, rows)


tasks = [total(3), total(5)]
