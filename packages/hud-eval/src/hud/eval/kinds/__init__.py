"""The kinds of row. Each knows how to check and run its own, and nothing outside asks which a row is."""
