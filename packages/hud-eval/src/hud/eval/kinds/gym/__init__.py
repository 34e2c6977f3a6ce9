"""Gyms: rows that are written as data for an unmodified image."""
