"""The subcommands that hud-eval adds to `hud`."""
