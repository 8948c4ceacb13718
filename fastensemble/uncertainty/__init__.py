"""Quantiles of forests, and intervals that are calibrated on held-out rows."""
