"""Ensembles of any learners: bagging, AdaBoost, voting and stacking."""
