"""A turn's prompt as the start of an earlier turn's and some more, so a long rollout's cost is linear."""

from array import array
from bisect import bisect_left
from collections.abc import Callable, Iterable, Iterator
from typing import Any, Self

# A shorter prompt stays a plain list.
LEAST_TOKENS = 256

# How many conversations may take turns, as sub-agents do, and each still be followed.
_MOST_TIPS = 8
_WIDTH = array("i").itemsize
_CHANGES = ("append", "clear", "extend", "insert", "pop", "remove", "reverse", "sort")
_OPERATORS = ("__delitem__", "__iadd__", "__imul__", "__setitem__")


class SharedPrompt:
    """The first `kept` tokens of `base`, and then `own`. It never changes, and pickles as a list.

    Attributes:
        tips: In a trace's latest one, those that the next may go on from, each with all of its tokens.
    """

    __slots__ = ("base", "kept", "own", "tips")

    def __init__(self, base: "SharedPrompt | None", kept: int, own: Iterable[int]) -> None:
        self.base, self.kept, self.own = base, kept, array("i", own)
        self.tips: list[tuple[SharedPrompt, bytes]] = []

    @classmethod
    def after(cls, latest: "SharedPrompt | None", tokens: list[int]) -> Self:
        """Make the prompt that follows a trace's latest. It raises as `array` does for what is no token."""
        whole, tips = array("i", tokens).tobytes(), list[tuple[SharedPrompt, bytes]]()
        if latest:
            tips = latest.tips or [(latest, latest.tail(0).tobytes())]
            latest.tips = []
        kept, base, size = max(
            ((_common_tokens(whole, data), tip, len(data)) for tip, data in tips),
            key=lambda it: it[0],
            default=(0, None, 0),
        )
        shared = cls(base, kept, tokens[kept:]) if kept >= LEAST_TOKENS // 2 else cls(None, 0, tokens)
        # One that shares only its system prompt is of another conversation, which may go on.
        replaced = base if kept * _WIDTH > size * 0.9 else None
        shared.tips.append((shared, whole))
        shared.tips += [it for it in tips if it[0] is not replaced][: _MOST_TIPS - 1]
        return shared

    def tail(self, start: int) -> "array[int]":
        """Give its tokens from `start` on."""
        pieces, end = [], len(self)
        prompt: SharedPrompt | None = self
        while prompt is not None and end > start:
            if end > prompt.kept:
                pieces.append(prompt.own[max(start - prompt.kept, 0) : end - prompt.kept])
                end = prompt.kept
            prompt = prompt.base
        return array("i", b"".join(reversed(pieces)))

    def __len__(self) -> int:
        return self.kept + len(self.own)

    def __iter__(self) -> Iterator[int]:
        return iter(self.tail(0))

    def __eq__(self, other: object) -> bool:
        if isinstance(other, SharedPrompt) and (self.base is other.base and self.kept == other.kept):
            return self.own == other.own
        return isinstance(other, list | SharedPrompt) and list(self) == list(other)

    def __repr__(self) -> str:
        return repr(list(self))

    def __reduce__(self) -> tuple[type, tuple[list[int]]]:
        return list, (list(self),)

    def __deepcopy__(self, memo: object) -> Self:
        return self


class PromptCopy(list[int]):
    """A shared prompt as a list. Once it is changed, it takes that one's place in the sample's `fields`."""

    __slots__ = ("_fields",)

    def __init__(self, shared: SharedPrompt, fields: dict[str, Any]) -> None:
        super().__init__(shared.tail(0))
        self._fields = fields

    def __reduce_ex__(self, protocol: object) -> tuple[type, tuple[list[int]]]:
        return list, (list(self),)


def _taking_its_place(name: str) -> Callable[..., Any]:
    def change(self: PromptCopy, *arguments: Any, **options: Any) -> Any:
        self._fields["prompt_token_ids"] = self
        return getattr(list, name)(self, *arguments, **options)

    return change


for _name in (*_CHANGES, *_OPERATORS):
    setattr(PromptCopy, _name, _taking_its_place(_name))


def _common_tokens(first: bytes, second: bytes) -> int:
    view, sizes = memoryview(second), range(1, len(second) // _WIDTH + 1)
    if first.startswith(second):
        return len(sizes)
    return bisect_left(sizes, True, key=lambda size: not first.startswith(view[: size * _WIDTH]))
