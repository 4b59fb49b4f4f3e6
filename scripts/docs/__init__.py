"""Generators of the manual, its images and its bundled data set."""
