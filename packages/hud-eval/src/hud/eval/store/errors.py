"""What can go wrong with a job folder."""

from typing import Any


class StoreError(RuntimeError):
    """A job can't be found, read or written.

    If that stopped a job, `job` is the `Job`, with all its runs, saved or not.
    """

    job: Any = None


class NoJobError(StoreError):
    """Nothing was ever committed to this folder."""


class JobChangedError(StoreError):
    """Resuming would put two different measurements into one mean."""

    def __init__(self, changes: str) -> None:
        super().__init__(changes)
        self.changes = changes

    def __str__(self) -> str:
        return f"{self.changes}; start a new job, or pass force=True to mix the results"
