"""Selection of the (entity, relation) queries that may lack an answer.

A model answers any query, even for the capital of a person, so queries are selected by association
rules r -> s. A rule selects (e, s) for each entity e that has relation r and lacks s, and its
confidence is the fraction of the entities with r that also have s. The rule s -> s selects the
entities that have s already, and its confidence is the fraction of them with several answers.
"""

import numpy as np
from scipy import sparse

# Rules of at least this confidence are applied whatever they cost.
MIN_COOCCURRENCE_CONFIDENCE = 0.5
MIN_MULTI_VALUED_CONFIDENCE = 0.1
# Weaker rules may select as many queries as those do, or this many if that is more.
MIN_WEAK_QUERY_BUDGET = 50_000


def select_incomplete_queries(
    answer_counts: sparse.csr_array, relation_ids: np.ndarray, max_query_count: int
) -> np.ndarray:
    """Select the queries of `relation_ids` that may lack an answer, as [query_count, 2].

    All confident rules are applied. Missing data lowers every confidence, so the other rules are
    applied too, the most confident first, as far as a budget of queries allows.

    Args:
        answer_counts: The number of known answers of each query, [entity_count, relation_count].
        relation_ids: The distinct relations whose queries may be selected.
        max_query_count: The weaker rules never raise the number of queries above this.
    """
    has_relation = answer_counts.sign()
    entity_counts = has_relation.sum(0)
    cooccurrences = (has_relation.T @ has_relation[:, relation_ids]).tocoo()
    antecedents = cooccurrences.row
    consequents = relation_ids[cooccurrences.col]
    is_self_rule = antecedents == consequents
    multi_valued_counts = (answer_counts > 1).sum(0)
    supports = np.where(is_self_rule, multi_valued_counts[antecedents], cooccurrences.data)
    confidences = supports / entity_counts[antecedents]
    is_confident = confidences >= np.where(
        is_self_rule, MIN_MULTI_VALUED_CONFIDENCE, MIN_COOCCURRENCE_CONFIDENCE
    )
    confident_count = len(
        _apply_rules(has_relation, antecedents[is_confident], consequents[is_confident])
    )

    # A rule's query count is an upper bound on what it adds, as another may select the same.
    query_counts = entity_counts[antecedents] - np.where(is_self_rule, 0, cooccurrences.data)
    budget = min(max(confident_count, MIN_WEAK_QUERY_BUDGET), max_query_count - confident_count)
    weak_rules = np.flatnonzero(~is_confident & (supports > 0))
    weak_rules = weak_rules[np.argsort(-confidences[weak_rules], kind="stable")]
    is_applied = is_confident.copy()
    is_applied[weak_rules[query_counts[weak_rules].cumsum() <= budget]] = True
    return _apply_rules(has_relation, antecedents[is_applied], consequents[is_applied])


def _apply_rules(
    has_relation: sparse.csr_array, antecedents: np.ndarray, consequents: np.ndarray
) -> np.ndarray:
    """Return the (entity, relation) pairs that the rules `antecedents` -> `consequents` select.

    `has_relation` is a binary matrix of shape [entity_count, relation_count]. An entity that has
    the consequent already is selected only by the rule from that relation to itself.
    """
    relation_count = has_relation.shape[1]
    shape = relation_count, relation_count
    rules = sparse.csr_array((np.ones(len(antecedents)), (antecedents, consequents)), shape)
    is_expected = (has_relation @ rules).sign()
    is_complete = has_relation @ sparse.diags_array(1 - rules.diagonal())
    return np.column_stack((is_expected - is_complete > 0).nonzero()).astype(np.int64)
