"""Flags, variables and gfxsmith.toml files, as one Settings value."""
