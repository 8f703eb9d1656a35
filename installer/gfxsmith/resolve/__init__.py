"""Chooses the stack, recipes and variants. Pure: it reads nothing and starts nothing."""
