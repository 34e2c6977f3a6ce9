"""The processes behind a workspace: a keeper, its spawner, and the commands that the spawner forks.

They run in an interpreter of their own, which never held a secret. It has no installed packages, and
it starts for every rollout, so these modules import only each other and cheap parts of the standard library.
"""
