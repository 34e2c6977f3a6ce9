"""What every layer of hud-eval may use. It imports none of them."""
