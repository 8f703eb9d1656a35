"""Reads build logs."""
