"""Archs, their features, drivers, and the detection of GPUs."""
