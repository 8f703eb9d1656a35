"""Install and build ROCm software for an AMD GPU, and prove that it works."""
