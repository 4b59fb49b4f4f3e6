"""The report's suggested edits to the graph: links to add, and triples to check."""

from typing import NamedTuple

import pandas as pd

from gnnlit.errors import GnnlitError
from gnnlit.inference.explain import explain_triple
from gnnlit.inference.run import Run
from gnnlit.inference.triple_tables import TRIPLE_COLUMNS
from gnnlit.reporting.proposals import LinkProposals
from gnnlit.utils.logs import warn

MAX_LINKS = 8
MAX_LINKS_PER_RELATION = 2
MAX_REASONS = 3
MAX_SUSPECTS = 10
MIN_AUDITED_TRIPLES = 100  # fewer are too few to fit the error detector
MAX_AUDITED_TRIPLES = 100_000  # more take minutes


class ExplainedLink(NamedTuple):
    """A proposed link by display names, with the first rows of its explanation."""

    head: str
    relation: str
    tail: str
    probability: float
    reasons: pd.DataFrame


def explain_top_links(run: Run, proposals: LinkProposals) -> list[ExplainedLink]:
    """Explain the most probable `proposals`, at most `MAX_LINKS_PER_RELATION` of one relation."""
    links = pd.DataFrame(proposals.triples.numpy(), columns=TRIPLE_COLUMNS)
    links = links.assign(probability=proposals.probabilities.numpy())
    links = links.sort_values("probability", ascending=False, kind="stable")
    top_links = links.groupby("relation").head(MAX_LINKS_PER_RELATION).head(MAX_LINKS)
    return [
        ExplainedLink(
            head=run.entities.names[head],
            relation=run.relations.names[relation],
            tail=run.entities.names[tail],
            probability=probability,
            reasons=explain_triple(run.state, (head, relation, tail)).head(MAX_REASONS),
        )
        for head, relation, tail, probability in top_links.itertuples(index=False)
    ]


def has_auditable_size(run: Run) -> bool:
    """Return whether the graph has enough triples for an audit, and few enough for a quick one."""
    return MIN_AUDITED_TRIPLES <= len(run.facts) <= MAX_AUDITED_TRIPLES


def find_suspect_triples(run: Run) -> pd.DataFrame | None:
    """Return the first rows of `run.audit()`, or warn and return None if it refuses the graph."""
    try:
        return run.audit(top=MAX_SUSPECTS)
    except GnnlitError as error:
        warn(f"The report has no section on suspect facts. {error}")
        return None
