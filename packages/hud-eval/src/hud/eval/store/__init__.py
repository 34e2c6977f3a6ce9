"""The job folder: SQLite, with large values beside it. docs/internals/job-format.md describes it."""

from hud.eval.store.errors import JobChangedError, StoreError

__all__ = ["JobChangedError", "StoreError"]
