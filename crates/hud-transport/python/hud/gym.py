"""The original HUD SDK's older gym, which this project does not provide. Each name in it says so."""

from hud._names import refuse_names

__getattr__ = refuse_names(__name__)
