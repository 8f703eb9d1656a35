"""Finds the AMD GPUs of a machine, and the archs to build for."""
