"""Boosted trees: all threads grow one tree, best leaf first, from histograms of integers."""
