"""One rollout from start to grade. `attempt.py` drives it."""
