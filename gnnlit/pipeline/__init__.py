"""The jobs that turn a caller's data and options into a finished run: train and update."""
