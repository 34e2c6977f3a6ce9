"""Plain data that both halves of the SDK share. Nothing here does I/O."""
