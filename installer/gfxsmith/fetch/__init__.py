"""Gets sources and Python packages."""
