"""Detecting which literal values differ between an earlier run and the current data."""

import zlib
from collections.abc import Iterable
from dataclasses import dataclass

import numpy as np

from gnnlit.features.inputs import Inputs
from gnnlit.features.literals import Literals
from gnnlit.inference.run import Run
from gnnlit.pipeline.updating.id_mapping import IdMapping
from gnnlit.storage.layout import LITERALS_FILE
from gnnlit.storage.loading import load_literals, reconstruct_literals

# For each attribute, a number per entity [N] that changes with its value; NaN if it has none.
# Texts and vectors have integer keys, which cannot collide with an attribute's name.
ValueDigests = dict[str | int, np.ndarray]

_TEXT_KEY = 0
_VECTOR_KEY = 1
# Vectors are float32, and a text model does not reproduce their last digits.
_FLOAT32_TOLERANCE = 1e-3


@dataclass(frozen=True)
class ValueChanges:
    """The differences between the literal values of a run and those of the current data.

    Attributes:
        counts: The numbers of "added", "removed" and "changed" values.
        changed_counts: For each current entity, how many of its values are among those, [N].
        total_counts: For each current entity, how many attributes it has or had a value of, [N].
        max_stale_fraction: Over all attributes, the largest fraction of the earlier values that
            have been changed or removed.
    """

    counts: dict[str, int]
    changed_counts: np.ndarray
    total_counts: np.ndarray
    max_stale_fraction: float


def compare_values(
    run: Run, literals: Literals, inputs: Inputs, entity_mapping: IdMapping
) -> ValueChanges:
    """Compare the values of `run` with the current `literals`, encoded in its space as `inputs`."""
    directory = run.state.directory
    if directory.expects_file(LITERALS_FILE):
        old_literals = load_literals(directory, run.settings)
    else:  # only the features were saved, so both sides are reconstructed with the same losses
        old_literals = reconstruct_literals(run.inputs, {})
        literals = reconstruct_literals(inputs, {})
    old_digests = digest_literals(old_literals) | _digest_dense_inputs(run.inputs, run.is_ranked)
    new_digests = digest_literals(literals) | _digest_dense_inputs(inputs, run.is_ranked)
    return _compare_digests(old_digests, new_digests, entity_mapping)


def _compare_digests(
    old_digests: ValueDigests, new_digests: ValueDigests, entity_mapping: IdMapping
) -> ValueChanges:
    """Count the values that were added, removed or changed between two sets of digests."""
    old_entity_count = len(entity_mapping.new_ids)
    entity_count = len(entity_mapping.old_ids)
    counts = {"added": 0, "removed": 0, "changed": 0}
    changed_counts = np.zeros(entity_count, np.int64)
    total_counts = np.zeros(entity_count, np.int64)
    max_stale_fraction = 0.0
    for attribute in old_digests | new_digests:
        old_values = old_digests.get(attribute, np.full(old_entity_count, np.nan))
        new_values = new_digests.get(attribute, np.full(entity_count, np.nan))
        old_value_count = np.count_nonzero(~np.isnan(old_values))
        old_values = np.where(entity_mapping.is_added, np.nan, old_values[entity_mapping.old_ids])
        had_value = ~np.isnan(old_values)
        has_value = ~np.isnan(new_values)
        tolerance = _FLOAT32_TOLERANCE if new_values.dtype == np.float32 else 0
        differs = ~np.isclose(old_values, new_values, rtol=1e-12, atol=tolerance, equal_nan=True)
        counts["added"] += int((has_value & ~had_value).sum())
        counts["removed"] += int(old_value_count - (had_value & has_value).sum())
        counts["changed"] += int((had_value & has_value & differs).sum())
        changed_counts += differs
        total_counts += had_value | has_value
        stale_count = old_value_count - (had_value & ~differs).sum()
        max_stale_fraction = max(max_stale_fraction, stale_count / max(1, old_value_count))
    return ValueChanges(counts, changed_counts, total_counts, max_stale_fraction)


def digest_literals(literals: Literals) -> ValueDigests:
    """Return each numeric column as it is, and per category the sum of an entity's value hashes."""
    digests: ValueDigests = dict(zip(literals.attributes, literals.numbers.T, strict=True))
    for attribute, category in literals.categories.items():
        hashes = _hash_strings(category.values)[category.codes]
        hash_sums = np.bincount(category.entities, hashes, len(literals.numbers))
        digests[attribute] = _replace_zeros_with_nan(hash_sums)
    return digests


def _digest_dense_inputs(inputs: Inputs, has_tokens: bool) -> ValueDigests:
    """Return one number for each entity's text, and one for its user-supplied vector.

    A run stores texts only as vectors, and as words too if it `has_tokens` for a second stage.
    """
    vectors = inputs.encoded.vectors
    text_vectors, user_vectors = np.hsplit(vectors, [vectors.shape[1] - inputs.space.vector_dim])
    if has_tokens:
        words = inputs.tokens.texts
        text_digests = words.positions @ _hash_strings(words.tokens)
    else:
        text_digests = text_vectors.sum(1)
    return {
        _TEXT_KEY: _replace_zeros_with_nan(text_digests),
        _VECTOR_KEY: _replace_zeros_with_nan(user_vectors.sum(1)),
    }


def _hash_strings(strings: Iterable[str]) -> np.ndarray:
    """Return the CRC-32 of each of `strings`, as float64."""
    return np.array([zlib.crc32(string.encode()) for string in strings], np.float64)


def _replace_zeros_with_nan(sums: np.ndarray) -> np.ndarray:
    """Return `sums` with NaN for each zero, which is the sum of an entity that has no value."""
    return np.where(sums == 0, np.nan, sums)
