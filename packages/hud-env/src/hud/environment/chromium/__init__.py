"""Running Chromium for `hud.environment.browser`, and looking into its tabs."""
