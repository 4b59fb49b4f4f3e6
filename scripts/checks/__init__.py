"""Checks of accuracy and integration that are too slow for the test suite."""
