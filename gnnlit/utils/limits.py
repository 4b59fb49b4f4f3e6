"""Limits on the size of the input."""

from gnnlit.errors import GnnlitError

# Entities squared, times relations, must stay below 2**63: a triple is sorted as one integer.
LIMITS = {
    "bytes in one file": 8_000_000_000,
    "bytes in a file that is read whole": 500_000_000,
    "bytes in one line": 16_000_000,
    "rows in one table": 100_000_000,
    "cells in one sheet": 20_000_000,
    "levels of nesting": 200,
    "triples": 100_000_000,
    "entities": 10_000_000,
    "relations": 50_000,
    "cells in the table of entities by numeric attributes": 500_000_000,
    "cells in the table of entities by literal features": 1_000_000_000,
}


def check_limit(source: str, limit_name: str, count: int, verb: str = "has") -> None:
    """Raise `GnnlitError` if `count` exceeds `LIMITS[limit_name]`; the message names `source`."""
    if count > LIMITS[limit_name]:
        raise GnnlitError(
            f"{source} {verb} {count:,} {limit_name}, and the limit is {LIMITS[limit_name]:,}. "
            "Use a subset of the data, and check that each column holds the expected values."
        )
