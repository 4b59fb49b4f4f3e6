"""The encoding of raw literals as node features, and as edges between entities of close value."""
