"""Finds the problems of a machine or a Python environment that can be seen before a run."""
