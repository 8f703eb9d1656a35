"""The parts of flash-attention's build hook."""
