"""Driving a Docker engine: its images, its containers, and the removal of all that a batch made."""
