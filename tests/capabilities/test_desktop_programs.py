"""What a template can learn of a desktop's programs, and ask of them."""

import runpy

import pytest

from hud import Environment, LocalRuntime, Taskset
from hud.agents import FakeAgent
from hud.agents.fake import call
from tests.agents.providers import results
from tests.capabilities.desktops import TK_PYTHON, require_desktop, require_gnumeric, served
from tests.capabilities.workspaces import require_bubblewrap
from tests.support.programs import ROOT, require_program, run, unavailable

FORM = """
import gi
gi.require_version("Gtk", "3.0")
from gi.repository import Gtk
window, box, rows = Gtk.Window(title="Form"), Gtk.VBox(), Gtk.ListStore(str)
for number in range(5000):
    rows.append([f"Row {number}"])
table, scrolled = Gtk.TreeView(model=rows), Gtk.ScrolledWindow(min_content_height=120)
table.append_column(Gtk.TreeViewColumn("Rows", Gtk.CellRendererText(), text=0))
scrolled.add(table)
off = Gtk.Button(label="Off", sensitive=False)
for widget in (Gtk.Entry(), Gtk.CheckButton(label="Agree"), off, scrolled):
    box.add(widget)
window.add(box)
window.show_all()
box.add(Gtk.Label(label="Hidden"))
Gtk.main()
"""


@pytest.fixture(autouse=True)
def programs():
    require_desktop()
    require_program("xclip", install="apt-get install xclip")
    install = "apt-get install at-spi2-core dbus-daemon gir1.2-atspi-2.0 gir1.2-gtk-3.0 python3-gi"
    require_program(TK_PYTHON, install=install)
    if run(TK_PYTHON, "-c", "from gi.repository import Atspi, Gtk").returncode:
        unavailable(f"GTK's bindings are not installed: {install}")


async def test_the_tree_has_what_shows_and_says_where_to_click():
    async with served(accessibility=True) as it:
        await it.desktop.launch(TK_PYTHON, "-c", FORM, window="Form", maximize=True)
        await it.screen.type("Grüße")
        (agree,) = (await it.desktop.accessibility_tree()).find("check box", "Agree")
        await it.screen.click(agree.box[0] + 9, agree.box[1] + agree.box[3] // 2)
        tree = await it.desktop.accessibility_tree()
    assert "checked" not in agree.states and "checked" in tree.find(name="Agree")[0].states
    assert [it.text for it in tree.find("text")] == ["Grüße"] and tree.find(name="Off")[0].states == [
        "disabled"
    ]
    assert tree.find("frame")[0].box[2] == 640 and not tree.find(name="Hidden")
    rows = [it.name for it in tree.find("table cell")]
    assert 4 < len(rows) < 30 and rows == [f"Row {it}" for it in range(len(rows))]


async def test_a_model_reads_a_workspaces_programs_unless_it_is_kept_to_pixels():
    require_bubblewrap()
    env = Environment()
    workspace = env.workspace()
    desktop = env.desktop((640, 480), workspace=workspace, accessibility=True)
    env.tool(desktop.read_desktop)

    @env.template()
    async def look():
        await workspace.terminate_sessions()
        await desktop.launch(TK_PYTHON, "-c", FORM, window="Form")
        yield "Look."
        yield 1

    async def outputs(**config):
        agent = FakeAgent([call("read_desktop"), call("bash", command="echo hi")], **config)
        (done,) = (await look().run(agent, LocalRuntime(env))).runs
        return done.error.message if done.reward is None else results(done)

    tree, said = await outputs()
    assert 'check box "Agree" at (' in tree and said == "hi"
    assert [it[:16] for it in await outputs(capabilities=["screen"])] == ["There is no tool"] * 2
    assert "no capability 'scren'" in await outputs(capabilities="rfb,scren")


async def test_the_clipboard_passes_both_ways():
    async with served() as it:
        assert await it.desktop.clipboard() == ""
        await it.desktop.launch(TK_PYTHON, "-c", FORM, window="Form")
        for text in ("a\r\n" * 200_000, "", "Съешь 🍞"):
            await it.desktop.set_clipboard(text)
            assert await it.desktop.clipboard() == text
        await it.screen.press("ctrl+v")
        await it.screen.type("!")
        for chord in ("ctrl+a", "ctrl+c"):
            await it.screen.press(chord)
        assert await it.desktop.settle() and await it.desktop.clipboard() == "Съешь 🍞!"
        with pytest.raises(RuntimeError, match="accessibility=True"):
            await it.desktop.accessibility_tree()


@pytest.mark.parametrize(
    ("typed", "reward"), [(None, 1), ("=(SUM(B2,B3,Order!B4))", 1), ("'=SUM(B2:B4)", 0), ("=SUM(B2:B3)", 0)]
)
async def test_the_spreadsheet_example(typed, reward):
    async def agent(run):
        screen = await run.client.open("screen")
        for key in ("ctrl+Down", "Right"):
            await screen.press(key)
        await screen.type(f"{typed}\n")
        await screen.press("ctrl+s")

    require_gnumeric()
    solve = runpy.run_path(str(ROOT / "examples/spreadsheet/agent.py"))["solve"]
    task, _ = Taskset.from_file(ROOT / "examples/spreadsheet/env.py")
    (done,) = (await task.run(agent if typed else solve)).runs
    assert (done.reward, done.error) == (reward, None)
