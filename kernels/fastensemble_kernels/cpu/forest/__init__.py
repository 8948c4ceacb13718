"""Deep trees: one thread grows one tree, and a node visits only the bins that its rows occupy."""
