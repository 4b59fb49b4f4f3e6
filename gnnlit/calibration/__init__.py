"""Probability calibration: from the rankers' scores to the probability that a triple is true."""
