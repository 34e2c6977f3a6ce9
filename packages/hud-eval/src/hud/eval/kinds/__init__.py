"""The kinds of task row, and what is particular to each."""
