"""Benchmarks, and the jobs that they time. A job function returns the callable to time."""
