"""Reading a Dockerfile: its bases, and what the classic builder lacks and may get wrong with no error."""

import re
from collections.abc import Iterator, Mapping

_PLATFORM_ARGUMENT = r"(?:TARGET|BUILD)(?:PLATFORM|OS|ARCH|VARIANT)"
_FLAGS = re.compile(r"(?:--\S+\s+)*")
_VARIABLE = re.compile(r"\$\{(\w+)(?::-([^}]*))?\}|\$(\w+)")
_CLASSIC_FLAGS = ("--from", "--chown")
_HEREDOC = re.compile(r"""(?:^|\s)\d*<<-?\s*(["']?)([\w.-]+)\1""")


def buildkit_syntax(text: str) -> str | None:
    """Name the first thing in a Dockerfile that only BuildKit understands, if there is one."""
    lines = {line.strip() for line in text.splitlines()}
    for instruction, rest in _instructions(text):
        if instruction in ("RUN", "COPY", "ADD"):
            flags = (flag.partition("=")[0] for flag in _FLAGS.findall(rest)[0].split())
            if flag := next((it for it in flags if it not in _CLASSIC_FLAGS), None):
                return f"{instruction} {flag}"
            if any(word in lines for _, word in _HEREDOC.findall(rest)):
                return f"a heredoc in {instruction}"
        name = re.search(rf"\$\{{?({_PLATFORM_ARGUMENT})\b", rest) if instruction == "FROM" else None
        if name and not re.search(rf"^\s*(?i:ARG)\s+{name[1]}\b", text, re.MULTILINE):
            return f"{name[1]} in FROM"
    return None


def platform_arguments(text: str) -> set[str]:
    """Return the arguments such as TARGETARCH that a Dockerfile declares, and leaves BuildKit to set."""
    declared = (
        word for instruction, rest in _instructions(text) if instruction == "ARG" for word in rest.split()
    )
    return {word for word in declared if re.fullmatch(_PLATFORM_ARGUMENT, word)}


def base_images(text: str, args: Mapping[str, str]) -> list[str]:
    """Name the images that a Dockerfile builds on or copies from, given the build's arguments."""
    values, stages, names = dict[str, str](), {"scratch"}, list[str]()
    for instruction, rest in _instructions(text):
        if instruction == "ARG" and not names:
            for name, _, default in (it.partition("=") for it in rest.split()):
                values[name] = args.get(name, default.strip("\"'"))
        elif instruction == "FROM":
            base, *alias = _FLAGS.sub("", rest, count=1).split()
            names.append(_VARIABLE.sub(lambda it: values.get(it[1] or it[3]) or it[2] or "", base))
            stages.update(it.lower() for it in alias[1:] if it.lower() != base)
        else:
            names += re.findall(r"from=([^\s,]+)", _FLAGS.findall(rest)[0])
    return [it for it in dict.fromkeys(names) if it and it.lower() not in stages and not it.isdecimal()]


def _instructions(text: str) -> Iterator[tuple[str, str]]:
    """Yield each instruction's name and the rest of it, with continued lines joined."""
    lines = (line for line in text.splitlines() if line.strip() and not line.lstrip().startswith("#"))
    for line in re.sub(r"\\[ \t]*\n", " ", "\n".join(lines)).split("\n"):
        if len(words := line.split(None, 1)) == 2:
            yield words[0].upper(), words[1]
