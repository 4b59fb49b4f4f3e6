"""Error detection: the probability that each of a graph's triples is wrong."""
