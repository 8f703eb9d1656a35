"""Inspects an environment, and changes it wholly or not at all."""
