"""Benchmarks of hcol beside its peers: `python -m bench --help`."""
