"""`hud init`, which writes a new project."""
