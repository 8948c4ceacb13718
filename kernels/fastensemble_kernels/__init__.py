"""Array kernels behind fastensemble. Nothing here is public, and nothing here imports fastensemble."""
