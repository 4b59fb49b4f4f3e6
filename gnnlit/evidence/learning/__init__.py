"""Training of the rankers: masking triples, building datasets, and optimization."""
