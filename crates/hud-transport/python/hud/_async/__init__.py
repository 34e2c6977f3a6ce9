"""Owning tasks and bounding them in time, in ways that let their clean-up run."""
