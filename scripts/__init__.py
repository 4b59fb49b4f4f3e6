"""Benchmarks, slow checks and generators of the manual. Run them with `python -m`."""
