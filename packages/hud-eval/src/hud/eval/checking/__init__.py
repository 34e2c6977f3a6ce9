"""Finding the tasks that break, pay for nothing, can be cheated or can't be solved."""
