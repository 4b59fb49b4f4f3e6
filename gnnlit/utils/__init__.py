"""Utilities that know nothing of graphs or models: devices, files, progress and formatting."""
