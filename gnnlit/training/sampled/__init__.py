"""Sampled training, whose cost per step does not depend on the size of the graph."""
