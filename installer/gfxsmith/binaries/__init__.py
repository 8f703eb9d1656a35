"""The gfx targets inside wheels, libraries and code objects."""
