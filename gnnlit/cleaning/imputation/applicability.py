"""Selection of the entities to which an attribute applies, so that an absent value is missing.

Few graphs state entity types, so a type is also inferred from binary features: taking part in a
relation, or having another attribute.
"""

import numpy as np
from scipy import sparse

from gnnlit.cleaning.imputation.features import ImputationFeatures
from gnnlit.cleaning.imputation.forest import normalise_row_sums

# Both similarities are relative to the median entity that has the attribute.
SUFFICIENT_SIMILARITY = 0.7
MIN_SIMILARITY = 0.1
# If this fraction of the observed entities has a feature, its absence is a feature too.
COMMON_FEATURE_FRACTION = 0.8
# An attribute marks another type if less than this fraction of its entities has the target.
DISJOINT_ATTRIBUTE_FRACTION = 0.01
PRIOR_PSEUDOCOUNT = 0.1  # the weight of the global observed rate in a feature's observed rate


def find_missing_entities(features: ImputationFeatures, attribute: str) -> np.ndarray:
    """Return the IDs of the entities that lack `attribute` but resemble those that have it."""
    is_observed = _build_observed_mask(features, attribute)
    attribute_masks = [
        _build_observed_mask(features, name) for name in features.imputable_attributes
    ]
    # Values are often missing together, so another attribute can only count against an entity.
    disjoint_masks = [
        mask
        for mask in attribute_masks
        if (is_observed & mask).sum() < DISJOINT_ATTRIBUTE_FRACTION * mask.sum()
    ]
    presence = _append_mask_columns(features.degrees.sign(), disjoint_masks)
    is_common = is_observed @ presence >= COMMON_FEATURE_FRACTION * is_observed.sum()
    # A band shares most relations of a singer, and differs in having no gender or nationality.
    absence_masks = list(presence[:, is_common].toarray().T == 0)
    presence_and_absence = _append_mask_columns(presence, absence_masks)

    similarity = _compute_similarity(presence, is_observed)
    strict_similarity = _compute_similarity(presence_and_absence, is_observed)
    is_applicable = np.minimum(similarity, strict_similarity) >= MIN_SIMILARITY
    is_applicable |= similarity >= SUFFICIENT_SIMILARITY  # keeps entities with few edges
    is_featureless = presence.sum(1) == 0
    has_any_attribute = np.any(attribute_masks, axis=0)
    is_applicable[is_featureless] = (
        has_any_attribute[is_featureless] | is_observed[is_featureless].any()
    )
    has_other_type = _build_other_type_mask(features, attribute, is_observed)
    return np.flatnonzero(~is_observed & is_applicable & ~has_other_type)


def _build_observed_mask(features: ImputationFeatures, attribute: str) -> np.ndarray:
    """Return whether each entity has a value for `attribute`, [entity_count]."""
    observed_entities = features.find_observed_entities(attribute)
    return np.bincount(observed_entities, minlength=features.entity_count) > 0


def _append_mask_columns(matrix: sparse.csr_array, masks: list[np.ndarray]) -> sparse.csr_array:
    """Append each Boolean vector of `masks` to `matrix` as a column of zeros and ones."""
    columns = (sparse.csr_array(mask[:, None], dtype=float) for mask in masks)
    return sparse.csr_array(sparse.hstack([matrix, *columns]))


def _compute_similarity(binary_features: sparse.csr_array, is_observed: np.ndarray) -> np.ndarray:
    """Compute each entity's similarity to the observed ones, relative to their median.

    It is the geometric mean, over the entity's features, of the smoothed fraction of entities with
    that feature that are observed. One feature that no observed entity has therefore outweighs
    several common ones.
    """
    observed_rates = (is_observed @ binary_features + PRIOR_PSEUDOCOUNT * is_observed.mean()) / (
        binary_features.sum(0) + PRIOR_PSEUDOCOUNT
    )
    similarity = np.exp(normalise_row_sums(binary_features) @ np.log(observed_rates))
    return similarity / np.median(similarity[is_observed])


def _build_other_type_mask(
    features: ImputationFeatures, attribute: str, is_observed: np.ndarray
) -> np.ndarray:
    """Mark the entities that have stated types and share none of them with an observed entity."""
    matrix, relations = features.indicators
    is_target = relations == features.get_attribute_relation(attribute)
    types = matrix[:, np.isin(relations, features.type_relations) & ~is_target]
    return (types.sum(1) > 0) & (types @ (is_observed @ types) == 0)
