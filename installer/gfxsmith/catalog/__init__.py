"""Finds and loads recipes, stacks and the arch table."""
