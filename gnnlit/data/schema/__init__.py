"""Inference of table layouts: headers, the role of each column, and primary and foreign keys."""
