"""Resolves, pins and installs Python packages, through uv."""
