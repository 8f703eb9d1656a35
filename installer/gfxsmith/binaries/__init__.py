"""Finds the device code inside libraries, wheels and environments."""
