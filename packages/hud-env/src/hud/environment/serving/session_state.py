"""What a session may do next. There is no I/O here."""

from enum import Enum, auto

from hud.protocol.errors import INVALID_REQUEST, HudProtocolError


class State(Enum):
    """The stage that a session's task has reached."""

    NEW = auto()  # has never had a task, so it may adopt one
    IDLE = auto()
    STARTING = auto()
    SUSPENDED = auto()
    GRADING = auto()


class Event(Enum):
    """A request, or the end of a call, which may change a session's state."""

    START = auto()
    GRADE = auto()
    CANCEL = auto()
    CALL_SUCCEEDED = auto()
    CALL_FAILED = auto()
    CALL_GAVE_TURN = auto()


NO_TASK = "no task in progress"  # Other clients match this text.
CALL_RUNNING = "a call is running in this session; wait for it, or cancel it"

# Text is a refusal. The end of a call is listed only where one can be running.
_TRANSITIONS: dict[State, dict[Event, State | str]] = {
    State.NEW: {Event.START: State.STARTING, Event.GRADE: NO_TASK, Event.CANCEL: State.NEW},
    State.IDLE: {Event.START: State.STARTING, Event.GRADE: NO_TASK, Event.CANCEL: State.IDLE},
    State.SUSPENDED: {Event.START: State.STARTING, Event.GRADE: State.GRADING, Event.CANCEL: State.IDLE},
    State.STARTING: {
        Event.START: CALL_RUNNING,
        Event.GRADE: CALL_RUNNING,
        Event.CANCEL: State.IDLE,
        Event.CALL_SUCCEEDED: State.SUSPENDED,
        Event.CALL_FAILED: State.IDLE,
    },
    State.GRADING: {
        Event.START: CALL_RUNNING,
        Event.GRADE: CALL_RUNNING,
        Event.CANCEL: State.IDLE,
        Event.CALL_SUCCEEDED: State.IDLE,
        Event.CALL_GAVE_TURN: State.SUSPENDED,
        Event.CALL_FAILED: State.IDLE,
    },
}


def advance(state: State, event: Event) -> State:
    """Return the state after an event, or raise `HudProtocolError` if the event is not allowed."""
    following = _TRANSITIONS[state][event]
    if isinstance(following, str):
        raise HudProtocolError(INVALID_REQUEST, following)
    return following
