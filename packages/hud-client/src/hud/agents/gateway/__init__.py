"""A model behind a port of one rollout's, for any harness. docs/internals/gateway.md describes it."""
