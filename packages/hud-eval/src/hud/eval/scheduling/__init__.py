"""Running many rollouts: their order, how many at once, retries, budgets and early stops."""
