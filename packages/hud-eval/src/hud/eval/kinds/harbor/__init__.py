"""Tasks in Harbor's format: a folder with an image, an instruction, tests and a solution."""
