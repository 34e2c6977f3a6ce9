from pathlib import Path


def prepare(text):
    Path("/note").write_text(text)


def lines(wanted):
    return len(Path("/note").read_text().splitlines()) / wanted
