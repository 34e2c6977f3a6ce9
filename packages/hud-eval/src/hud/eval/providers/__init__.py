"""The ways to start an environment for a rollout."""
