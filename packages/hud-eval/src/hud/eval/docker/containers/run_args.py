"""Turns the flags of `docker run` into the Engine API's request to create a container."""

from collections.abc import Iterator, Sequence

from hud.eval.docker.options.flags import Fields, at, merge
from hud.eval.docker.options.table import BY_FLAG, OPTIONS
from hud.protocol.errors import suggest

_ONE_WORD_EACH = "each word is an item of its own, as in ['--memory', '1g']"


def parse_run_args(arguments: Sequence[str]) -> Fields:
    """Return the request's fields, or raise `ValueError`. `--platform` becomes the extra key `Platform`."""
    if isinstance(arguments, str | bytes):
        raise TypeError(f"run_args is a list, as in ['--memory', '1g'], not {type(arguments).__name__}")
    request: Fields = {"HostConfig": {}}
    for name, text in _pairs(iter(map(str, arguments))):
        try:
            merge(request, at(BY_FLAG[name].field, BY_FLAG[name].from_flag(text)))
        except (ValueError, OSError) as error:
            raise ValueError(f"{name} in run_args: {error}") from None
    if from_files := request.pop("EnvFromFiles", None):  # As in Docker, --env wins wherever it stands.
        request["Env"] = [*from_files, *request.get("Env", ())]
    return request


def _pairs(words: Iterator[str]) -> Iterator[tuple[str, str]]:
    """Yield each flag, by its long name, with its value."""
    for word in words:
        value: str | None
        if word.startswith("--"):
            name, has_value, value = word.partition("=")
            value = value if has_value else None
        elif word.startswith("-"):
            if word[2:3].isspace():  # The space would become a part of the value.
                raise ValueError(f"DockerRuntime can't honour {word[:2]} in run_args; {_ONE_WORD_EACH}")
            name, value = word[:2], word[2:].removeprefix("=") or None
        else:
            # Not shown, since it may be a secret that has lost its flag.
            raise ValueError("run_args has a word that follows no flag; the command is the image's own")
        if not (option := BY_FLAG.get(name)):
            known = [it.flags.split()[0] for it in OPTIONS if it.flags and not it.refusal]
            hint = _ONE_WORD_EACH if " " in name else suggest(name, known)
            raise ValueError(f"DockerRuntime can't honour {name.split()[0]} in run_args; {hint}")
        name = option.flags.split()[0]
        if option.refusal:
            raise ValueError(f"DockerRuntime can't honour {name} in run_args: {option.refusal}")
        if value is None and (value := "true" if option.is_switch else next(words, None)) is None:
            raise ValueError(f"{name} in run_args needs a value")
        yield name, value
