"""Fitted trees: how they are stored, saved and run."""
