"""Graph completion: the most probable triples that the data lacks, across all queries."""

from collections.abc import Iterable, Sequence

import numpy as np
import pandas as pd
import torch
from scipy import sparse

from gnnlit.errors import GnnlitError
from gnnlit.inference.answers import find_top_answers
from gnnlit.inference.export.query_selection import select_incomplete_queries
from gnnlit.inference.run import Run
from gnnlit.inference.state import InferenceState
from gnnlit.inference.triple_tables import TRIPLE_COLUMNS
from gnnlit.inference.validation import validate_top
from gnnlit.kernels import isin_triples
from gnnlit.utils.choices import to_name_list
from gnnlit.utils.progress import track_progress

LINK_COLUMNS = [
    "head",
    "relation",
    "tail",
    "head_name",
    "tail_name",
    "score",
    "probability",
    "share",
]
# A relation is symmetric if the data also has the reverse of this fraction of its triples.
MIN_SYMMETRIC_RECIPROCITY = 0.9
MAX_TAILS_PER_QUERY = 50
MIN_QUERY_CHUNK_SIZE = 512
MAX_QUERY_CHUNK_SIZE = 1 << 14
TARGET_CHUNK_COUNT = 100  # progress is reported after each chunk
MAX_CPU_SCORES = 10**12  # several hours of computation


def new_links(
    run: Run, *, relations: Iterable[str] = (), top: int = 1000, min_probability: float = 0.0
) -> pd.DataFrame:
    """Predict the `top` most probable triples that the data lacks, across relations.

    The sum of their probabilities is the expected number of true ones. A pair of a symmetric
    relation is listed once. `attrs["truncated"]` says whether `top` cut the list.
    """
    state = run.state
    validate_top(top)
    _validate_min_probability(state, min_probability)
    relation_ids = [state.relations.find(name) for name in to_name_list(relations)]
    queries = find_incomplete_tail_queries(state, relation_ids)
    if len(queries):
        _check_cpu_score_limit(state, len(queries))
        links = build_link_table(state, find_top_links(state, queries, top + 1, min_probability))
    else:
        links = pd.DataFrame(columns=LINK_COLUMNS)
    links.attrs = {"truncated": len(links) > top}
    return links.head(top)


def build_link_table(state: InferenceState, links: pd.DataFrame) -> pd.DataFrame:
    """Replace the head, relation and tail IDs in `links` by identifiers, and add display names."""
    heads = links["head"].to_numpy()
    tails = links["tail"].to_numpy()
    return links.reset_index(drop=True).assign(
        head=state.entities.take_identifiers(heads),
        relation=state.relations.take_identifiers(links["relation"].to_numpy()),
        tail=state.entities.take_identifiers(tails),
        head_name=state.entities.take_names(heads),
        tail_name=state.entities.take_names(tails),
    )[LINK_COLUMNS]


def find_incomplete_tail_queries(
    state: InferenceState, relation_ids: Sequence[int] = ()
) -> np.ndarray:
    """Find the (head, relation) pairs that may lack a tail, for `relation_ids` or all relations."""
    return find_incomplete_queries(state, relation_ids or range(state.scorer.relation_count))


def find_incomplete_queries(state: InferenceState, relation_ids: Sequence[int] = ()) -> np.ndarray:
    """Find the (entity, relation) queries that may lack an answer, as sorted [query_count, 2].

    Those are the queries that `select_incomplete_queries` selects, and the tail queries of each
    entity that has no triple at all.

    Args:
        state: The run.
        relation_ids: The directed relations to consider; by default all. A head query has the
            reciprocal relation.
    """
    relation_count = state.scorer.relation_count
    entity_count = len(state.entities.identifiers)
    directed_relations = np.unique(relation_ids or range(2 * relation_count))
    entities, relations, _ = state.entity_task.known_query_triples.numpy().T
    shape = entity_count, 2 * relation_count
    answer_counts = sparse.csr_array((np.ones(len(relations)), (entities, relations)), shape)

    isolated_entities = np.flatnonzero(answer_counts.sum(1) == 0)
    forward_relations = directed_relations[directed_relations < relation_count]
    isolated_queries = np.column_stack(
        [
            isolated_entities.repeat(len(forward_relations)),
            np.tile(forward_relations, len(isolated_entities)),
        ]
    )
    max_query_count = MAX_CPU_SCORES // entity_count - len(isolated_queries)
    queries = select_incomplete_queries(answer_counts, directed_relations, max_query_count)
    return np.unique(np.concatenate([queries, isolated_queries]), axis=0)


def find_top_links(
    state: InferenceState, queries: np.ndarray, top: int, min_probability: float
) -> pd.DataFrame:
    """Find the `top` most probable new answers over all `queries` [query_count, 2], at least one.

    A self-loop is proposed only for a relation that has one in the data. Of the two directions
    of a symmetric relation's pair, only the more probable is kept.

    Returns:
        The columns head, relation and tail (as IDs), score, probability and share.
    """
    triples = state.all_triples
    reflexive_relations = triples[triples[:, 0] == triples[:, 2], 1].numpy()
    symmetric_relations = _find_symmetric_relations(state)
    chunk_size = int(
        np.clip(len(queries) // TARGET_CHUNK_COUNT, MIN_QUERY_CHUNK_SIZE, MAX_QUERY_CHUNK_SIZE)
    )
    chunks = torch.from_numpy(queries[queries[:, 1].argsort()]).split(chunk_size)
    answers_per_query = min(top + 1, MAX_TAILS_PER_QUERY)  # one of them may be a self-loop
    top_links = None
    for chunk in track_progress(chunks):
        answers = find_top_answers(state.entity_task, chunk, answers_per_query)
        links = pd.DataFrame(chunk[answers.query_indices].numpy(), columns=["head", "relation"])
        links = links.assign(
            tail=answers.answer_ids.numpy(),
            score=answers.scores.double().numpy(),
            probability=answers.probabilities.double().numpy(),
            share=answers.softmax_probabilities.double().numpy(),
        )
        is_allowed = (links["head"] != links["tail"]) | links["relation"].isin(reflexive_relations)
        is_improbable = links["probability"] < min_probability  # false for NaN
        top_links = pd.concat([top_links, links[is_allowed & ~is_improbable]])
        top_links = top_links.sort_values(["probability", "score"], ascending=False, kind="stable")
        top_links = _drop_reversed_duplicates(top_links, symmetric_relations).head(top)
    return top_links


def _find_symmetric_relations(state: InferenceState) -> np.ndarray:
    """Return the IDs of the relations whose triples, self-loops aside, nearly all have a reverse.

    In an undirected run, that is every relation.
    """
    relation_count = state.scorer.relation_count
    if not state.scorer.reciprocal_offset:
        return np.arange(relation_count)
    triples = state.all_triples.numpy()
    triples = triples[triples[:, 0] != triples[:, 2]]
    has_reverse = isin_triples(triples[:, ::-1], triples)
    triple_counts = np.bincount(triples[:, 1], minlength=relation_count)
    reciprocated_counts = np.bincount(triples[has_reverse, 1], minlength=relation_count)
    reciprocity = reciprocated_counts / np.maximum(triple_counts, 1)
    return np.flatnonzero(reciprocity >= MIN_SYMMETRIC_RECIPROCITY)


def _drop_reversed_duplicates(links: pd.DataFrame, symmetric_relations: np.ndarray) -> pd.DataFrame:
    """Drop each link of a symmetric relation whose reverse is in an earlier row of `links`."""
    triples = links[TRIPLE_COLUMNS].to_numpy(copy=True)
    is_reversed = np.isin(triples[:, 1], symmetric_relations) & (triples[:, 0] > triples[:, 2])
    triples[is_reversed] = triples[is_reversed, ::-1]
    return links[~pd.DataFrame(triples).duplicated().to_numpy()]


def _check_cpu_score_limit(state: InferenceState, query_count: int) -> None:
    """Raise GnnlitError if scoring all entities for `query_count` queries on a CPU takes hours."""
    embeddings = state.scorer.entities
    if embeddings.is_cpu and query_count * len(embeddings) > MAX_CPU_SCORES:
        raise GnnlitError(
            f"Finding the likeliest links would score {len(embeddings):,} entities for each of "
            f"{query_count:,} queries, and the limit on a CPU is {MAX_CPU_SCORES:,} scores. Choose "
            "fewer relations with --relation, or give your own queries with `gnnlit predict "
            "--queries FILE`."
        )


def _validate_min_probability(state: InferenceState, min_probability: float) -> None:
    """Raise GnnlitError if `min_probability` is outside [0, 1], or the run is not calibrated."""
    if not 0 <= min_probability <= 1:
        raise GnnlitError(f"min_probability must be from 0 to 1, not {min_probability}.")
    if min_probability and state.temperatures["entity"].isnan().any():
        raise GnnlitError(
            "This run had no validation triples, so it has no probabilities. Limit the links with "
            "--top instead."
        )
