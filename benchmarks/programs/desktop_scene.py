"""What the desktop benchmark looks at: a document, a photograph, a table and a button.

Run by Debian's Python, for its Tk. The argument is how often a second the document scrolls; 0 is never.
"""

import itertools
import pydoc
import sys
import tkinter as tk
from pathlib import Path
from tkinter import ttk


def window(root: tk.Tk, title: str, *box: int) -> tk.Toplevel:
    """Its width, height, left and top are as on a screen of 1080p."""
    scales = [root.winfo_screenwidth() / 1920, root.winfo_screenheight() / 1080] * 2
    top = tk.Toplevel(root)
    top.title(title)
    top.geometry("{}x{}+{}+{}".format(*(round(it * by) for it, by in zip(box, scales, strict=True))))
    return top


def main(rate: float, photograph: str) -> None:
    root = tk.Tk()
    root.title("Wallpaper")
    root.geometry(f"{root.winfo_screenwidth()}x{root.winfo_screenheight()}+0+0")
    root.configure(background="#35506b")
    root.update()

    image = tk.PhotoImage(file=photograph)
    tk.Label(window(root, "Photograph", 800, 500, 1090, 20), image=image).pack()

    table = ttk.Treeview(window(root, "Files", 800, 330, 1090, 570), columns=("size", "folder"))
    table.pack(fill="both", expand=True)
    for path in sorted(Path(pydoc.__file__).parent.glob("*.py"))[:30]:
        table.insert("", "end", text=path.name, values=(path.stat().st_size, path.parent))

    document = tk.Text(window(root, "Document", 1040, 1000, 20, 20), font=("DejaVu Sans", 11), wrap="word")
    document.pack(fill="both", expand=True)
    document.insert("end", pydoc.render_doc("tkinter.ttk", renderer=pydoc.plaintext))  # type: ignore[attr-defined]
    root.update()

    button = window(root, "Button", 300, 80, 1090, 950)
    colours = itertools.cycle(["#ff0000", "#0000ff"])
    button.configure(background=next(colours))
    button.bind("<ButtonRelease>", lambda _: button.configure(background=next(colours)))

    lines = itertools.cycle(range(1, 2000, 3))

    def scroll() -> None:
        root.after(round(1000 / rate), scroll)
        document.yview(f"{next(lines)}.0")

    if rate:
        scroll()
    root.mainloop()


if __name__ == "__main__":
    main(float(sys.argv[1]), sys.argv[2])
