"""The asv suites. docs/benchmarks.md gives the commands."""
