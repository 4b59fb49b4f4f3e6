"""Lookups for the web page: entity search, and the triples and literals of one entity."""
