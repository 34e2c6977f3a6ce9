"""The subcommands of `hud`, each in a file or a folder of its own."""
