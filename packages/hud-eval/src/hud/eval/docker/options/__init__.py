"""The options of a container, as `run_args` and Compose write them. `table.py` has a row for each."""
