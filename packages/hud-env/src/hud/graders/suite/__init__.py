"""Grading by a test suite, which runs where the agent has never been.

`grader.py` puts the parts together. `report.py`, `selection.py`, `skips.py` and `verdict.py` work on plain
data, and know nothing of workspaces.
"""
