"""`hud task`, which lists, starts and grades single tasks."""
