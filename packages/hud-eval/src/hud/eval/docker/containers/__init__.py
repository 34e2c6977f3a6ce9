"""Creating one container, and serving an environment from it."""
