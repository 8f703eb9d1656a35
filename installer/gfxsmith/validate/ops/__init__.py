"""Ops that do arithmetic: their seeded inputs, references and tolerances."""
