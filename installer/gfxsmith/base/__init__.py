"""Plumbing that knows nothing of ROCm: errors, events, files, processes, HTTP and TOML."""
