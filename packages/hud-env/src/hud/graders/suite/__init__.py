"""Grading by a test suite, which runs where the agent has never been.

`suite.py` puts the parts together, on any `Project`: `workspaces.py` has one, and hud-eval a gym's.
`report.py`, `selection.py` and `verdict.py` work on plain data.
"""
