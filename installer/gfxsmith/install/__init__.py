"""Changes environments, wholly or not at all."""
