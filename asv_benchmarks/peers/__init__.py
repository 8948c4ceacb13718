"""The comparison with other libraries. Run `python -m asv_benchmarks.peers --help`."""
