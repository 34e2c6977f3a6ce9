"""What the desktop benchmark looks at: a document, a photograph, a table and a button, in 1080p.

Run by Debian's Python, for its Tk. The argument is how often a second the document scrolls; 0 is never.
"""

import itertools
import pydoc
import sys
import tkinter as tk
from pathlib import Path
from tkinter import ttk


def window(root: tk.Tk, title: str, geometry: str) -> tk.Toplevel:
    top = tk.Toplevel(root)
    top.title(title)
    top.geometry(geometry)
    return top


def main(rate: float, photograph: str) -> None:
    root = tk.Tk()
    root.title("Wallpaper")
    root.geometry("1920x1080+0+0")
    root.configure(background="#35506b")
    root.update()

    image = tk.PhotoImage(file=photograph)
    tk.Label(window(root, "Photograph", "800x500+1090+20"), image=image).pack()

    table = ttk.Treeview(window(root, "Files", "800x330+1090+570"), columns=("size", "folder"))
    table.pack(fill="both", expand=True)
    for path in sorted(Path(pydoc.__file__).parent.glob("*.py"))[:30]:
        table.insert("", "end", text=path.name, values=(path.stat().st_size, path.parent))

    document = tk.Text(window(root, "Document", "1040x1000+20+20"), font=("DejaVu Sans", 11), wrap="word")
    document.pack(fill="both", expand=True)
    document.insert("end", pydoc.render_doc("tkinter.ttk", renderer=pydoc.plaintext))  # type: ignore[attr-defined]
    root.update()

    button = window(root, "Button", "300x80+1090+950")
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
