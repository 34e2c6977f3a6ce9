"""The resources that Ray sets aside."""

RESERVABLE = ("cpu", "memory_mb", "gpu")


# The fields of a row's `resources` that a host sets aside for this process, so that no provider refuses them.
reserved_resources: set[str] = set()
