"""The proxy by which a sandbox with no network of its own reaches its allowed hosts."""
