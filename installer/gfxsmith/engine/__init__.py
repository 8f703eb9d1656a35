"""Compiles many source files into cached objects, here or on a cluster."""
