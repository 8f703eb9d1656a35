"""Timings of an environment's GPU work, and their comparison with a saved run."""
