"""Parsing of attribute values: numbers, dates, RDF literals, and inference of their types."""
