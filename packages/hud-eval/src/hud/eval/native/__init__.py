"""Containers that this machine's kernel runs with no daemon. docs/internals/native.md describes them."""
