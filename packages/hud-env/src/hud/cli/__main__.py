"""Runs the `hud` command, as `python -m hud.cli`."""

from hud.cli import main

main(prog_name="hud")
