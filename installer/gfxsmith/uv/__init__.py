"""Drives uv, which makes venvs, resolves packages and installs them."""
