"""Training objectives: the loss that a step minimises, and the batches that it reads."""
