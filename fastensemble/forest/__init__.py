"""Random forests and extra trees, and the growing of deep trees that every other ensemble of them shares."""
