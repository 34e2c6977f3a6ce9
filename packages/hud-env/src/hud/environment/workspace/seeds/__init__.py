"""Filling a fresh root from a seed, by a copy or an overlay. docs/internals/seeds.md says how."""
