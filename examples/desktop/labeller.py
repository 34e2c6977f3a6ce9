"""A small program that gives coloured tiles their labels. Debian's Python runs it, for its Tk.

Its arguments are the file to save to, and the tiles' colours. A click on a tile opens its label for
editing, and Ctrl+S saves all of them.
"""

import json
import sys
import tkinter as tk
from pathlib import Path

path, *colours = sys.argv[1:]
root = tk.Tk()
root.title("Labeller")
root.option_add("*Font", ("DejaVu Sans", 12))
labels = {colour: tk.StringVar(value="untitled") for colour in colours}
status = tk.Label(text="Click a tile to edit its label. Ctrl+S saves.")
status.grid(row=2, columnspan=len(colours), pady=12)


def add_tile(column: int, colour: str) -> None:
    tile = tk.Frame(width=180, height=180, background=colour)
    tile.grid(row=0, column=column, padx=12, pady=12)
    entry = tk.Entry(textvariable=labels[colour], width=17, justify="center")
    entry.grid(row=1, column=column)

    def edit(_: object) -> None:
        entry.focus_set()
        entry.select_range(0, "end")

    tile.bind("<Button-1>", edit)


def save(_: object) -> None:
    Path(path).write_text(json.dumps({colour: label.get() for colour, label in labels.items()}))
    status.configure(text="Saved.")


for column, colour in enumerate(colours):
    add_tile(column, colour)
root.bind("<Control-s>", save)
root.mainloop()
