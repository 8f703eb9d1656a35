"""Recipes and stacks: their schemas, and loading them."""
