"""Pulling, building and pushing images."""
