from hud.cli import main

main(prog_name="hud")
