"""Fresh processes at the cost of a fork. docs/internals/fork-server.md has the picture.

On the host, a `launcher` starts the fork `server`, and gives a `process` handle for each rollout.
The server forks a `keeper`, which forks the `child` that serves the environment, and outlives it to clean up.
"""
