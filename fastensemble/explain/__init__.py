"""Reading a fitted model: Shapley values, partial dependence, and its trees one by one or as a table."""
