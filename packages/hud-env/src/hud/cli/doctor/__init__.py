"""`hud doctor`. Other distributions add checks through the entry point group `hud.doctor`."""
