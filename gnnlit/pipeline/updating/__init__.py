"""Updating a finished run to changed data, into a new run directory."""
