"""Starting other programs, keeping their output, and leaving nothing of them behind."""
