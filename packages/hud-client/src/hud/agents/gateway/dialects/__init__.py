"""The three APIs by which a harness may ask for its model."""
