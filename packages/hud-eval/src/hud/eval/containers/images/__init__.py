"""What to build or pull, whichever backend does it."""
