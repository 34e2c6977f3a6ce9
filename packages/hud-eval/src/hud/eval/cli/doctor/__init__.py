"""The checks that hud-eval adds to `hud doctor`."""
