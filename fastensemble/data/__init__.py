"""From the tables that users have to the bytes that kernels read."""
