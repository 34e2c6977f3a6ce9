"""Figures about a job's runs: means and intervals, comparisons, spending and causes of errors."""
