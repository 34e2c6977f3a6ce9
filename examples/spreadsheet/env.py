"""Total an order in Gnumeric. The grader reads the file that the agent saves, and not the screen.

Needs: apt-get install tigervnc-standalone-server openbox fonts-dejavu-core gnumeric
Run:   hud eval env.py agent.py:solve --video
"""

import gzip
import random
import re
from xml.etree import ElementTree

from hud import Environment

NAMESPACE = "http://www.gnumeric.org/v10.dtd"
ITEMS = ["Bolts", "Nuts", "Washers", "Rivets", "Hinges", "Springs"]

env = Environment(name="spreadsheet")
# Gnumeric's file dialogs reach only this workspace. Run it with -c capabilities=screen to withhold the shell.
workspace = env.workspace()
desktop = env.desktop(workspace=workspace)


def workbook(cells: dict[tuple[int, int], str]) -> str:
    body = "".join(
        f'<Cell Row="{row}" Col="{column}" ValueType="{40 if text.isdigit() else 60}">{text}</Cell>'
        for (row, column), text in cells.items()
    )
    names = "<SheetNameIndex><SheetName>Order</SheetName></SheetNameIndex>"
    sheets = f"<Sheets><Sheet><Name>Order</Name><Cells>{body}</Cells></Sheet></Sheets>"
    book = re.sub(r"<(/?)", r"<\1gnm:", f'<Workbook xmlns:gnm="{NAMESPACE}">{names}{sheets}</Workbook>')
    return f'<?xml version="1.0"?>{book}'


def cells_in(saved: bytes) -> dict[tuple[int, int], str]:
    try:
        root = ElementTree.fromstring(gzip.decompress(saved) if saved.startswith(b"\x1f\x8b") else saved)
        (sheet,) = root.iter(f"{{{NAMESPACE}}}Sheet")
        return {
            (int(it.attrib["Row"]), int(it.attrib["Col"])): it.text or ""
            for it in sheet.iter(f"{{{NAMESPACE}}}Cell")
        }
    except Exception:  # Whatever else the agent has left there is no spreadsheet.
        return {}


@env.template(description="Add a formula to a spreadsheet, and save it.")
async def total(rows: int):
    cells = {(0, 0): "Item", (0, 1): "Count", (rows + 1, 0): "Total"}
    for row, item in enumerate(random.sample(ITEMS, rows), 1):
        cells |= {(row, 0): item, (row, 1): str(random.randint(2, 99))}
    await workspace.run("cat > order.gnumeric", input=workbook(cells))
    async with await desktop.launch(
        "gnumeric", "--no-splash", "order.gnumeric", window="order", maximize=True
    ):
        yield "Beside Total, add up the counts with the SUM function. Change nothing else, and save."

        saved = cells_in((await workspace.run("cat order.gnumeric", max_wait=10)).stdout)
        formula = re.sub(r"[$ ]", "", saved.pop((rows + 1, 1), "")).upper()
        yield saved == cells and formula in (f"=SUM(B2:B{rows + 1})", f"=SUM(B1:B{rows + 1})")


tasks = [total(3), total(5)]
