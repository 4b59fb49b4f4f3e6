"""The encoding of a graph's literals, which is fitted once, saved with the run and reused."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple, Self

import numpy as np

from gnnlit.errors import GnnlitError
from gnnlit.features.literals import CategoricalAttribute, Literals
from gnnlit.features.numbers import NumericScale
from gnnlit.features.text import LsaEncoder, encode_with_model, normalise_rows
from gnnlit.settings import Settings
from gnnlit.utils.limits import check_limit

# An attribute's most frequent values get a multi-hot feature each.
MAX_CATEGORY_VALUES = 256  # of one attribute
MAX_CATEGORY_FEATURES = 2048  # divided evenly among the categorical attributes
_SCALE_FITTERS = {
    "quantile": NumericScale.fit_quantile,
    "minmax": NumericScale.fit_minmax,
    "raw": NumericScale.fit_raw,
}


class EncodedLiterals(NamedTuple):
    """The encoded literals, as matrices with a row per entity."""

    literals: np.ndarray  # features of numbers, dates and categories, mostly zero; float32
    vectors: np.ndarray  # text vectors, then the vectors supplied with the data; float32
    positions: np.ndarray  # each attribute's value mapped to [0, 1], NaN where missing; float64
    numbers: np.ndarray  # the numbers and dates as they were read, NaN where missing; float64

    @property
    def has_literals(self) -> np.ndarray:
        """A mask [N] of the entities that have any literal.

        It cannot be read from `literals`, where min-max scaling makes a missing value nonzero.
        """
        return ~np.isnan(self.positions).all(1) | self.vectors.any(1)


@dataclass(frozen=True)
class FeatureSpace:
    """The fitted encoders of all attributes.

    Attributes are matched by name, so it also encodes literals that it was not fitted to.
    """

    scales: dict[str, NumericScale]
    categories: dict[str, list[str]]  # the values that get a feature, most frequent first
    text_encoder: LsaEncoder | None
    text_model: str | None  # a pretrained model, used instead of `text_encoder`
    vector_dim: int  # of the vectors supplied with the data; 0 if none are used
    prepends_names: bool = True  # whether the text model gets each name before its text

    @classmethod
    def fit(cls, literals: Literals, vectors: np.ndarray | None, settings: Settings) -> Self:
        """Fit an encoder for each attribute of the modalities that `settings` selects."""
        modalities = settings.active_modalities
        scales = {}
        if "numbers" in modalities:
            fit_scale = _SCALE_FITTERS[settings.literal_encoding]
            for name, column in zip(literals.attributes, literals.numbers.T, strict=True):
                scales[name] = fit_scale(column)
        categories = {}
        if "categories" in modalities:
            for name, category in literals.categories.items():
                max_count = compute_max_category_values(len(literals.categories))
                frequent_codes = np.argsort(-np.bincount(category.codes), kind="stable")
                categories[name] = [category.values[code] for code in frequent_codes[:max_count]]
        text_encoder = None
        text_model = None
        if "text" in modalities and any(literals.texts):
            text_model = settings.text_model
            if not text_model:
                text_encoder = LsaEncoder.fit(literals.texts, settings.text_dim)
        vector_dim = vectors.shape[1] if vectors is not None and "vectors" in modalities else 0
        return cls(scales, categories, text_encoder, text_model, vector_dim, settings.named_texts)

    def get_column_slices(self) -> dict[str, slice]:
        """Return the columns of `EncodedLiterals.literals` that belong to each attribute."""
        widths = {name: scale.feature_count for name, scale in self.scales.items()}
        widths |= {name: len(values) for name, values in self.categories.items()}
        stops = np.cumsum(list(widths.values())).tolist()
        return {
            name: slice(stop - widths[name], stop) for name, stop in zip(widths, stops, strict=True)
        }

    def encode(
        self,
        literals: Literals,
        vectors: np.ndarray | None = None,
        names: Sequence[str] = (),
        *,
        device: str = "cpu",
    ) -> EncodedLiterals:
        """Encode each entity's literals. Only a text model reads `names` and uses `device`."""
        entity_count = len(literals.texts)
        column_slices = self.get_column_slices()
        feature_count = max((columns.stop for columns in column_slices.values()), default=0)
        check_limit(
            "The graph",
            "cells in the table of entities by literal features",
            entity_count * feature_count,
        )
        features = np.zeros((entity_count, feature_count), np.float32)
        positions = np.full((entity_count, len(column_slices)), np.nan)
        numbers = np.empty((entity_count, len(self.scales)))
        for index, (name, scale) in enumerate(self.scales.items()):
            column = _get_column_or_nan(literals, name)
            numbers[:, index] = column
            rows = ~np.isnan(column) if scale.bin_count else slice(None)
            features[rows, column_slices[name]] = scale.encode(column[rows])
            positions[:, index] = scale.compute_positions(column)
        for index, (name, values) in enumerate(self.categories.items(), len(self.scales)):
            if name not in literals.categories:
                continue
            entities, value_indices = _match_category_values(literals.categories[name], values)
            features[entities, column_slices[name].start + value_indices] = 1
            # Equal values get one position. Of an entity's values, the rarest is most informative.
            np.fmax.at(positions[:, index], entities, (value_indices + 0.5) / len(values))
        texts = literals.texts
        if self.text_model and self.prepends_names and names:
            texts = [": ".join(filter(None, pair)) for pair in zip(names, texts, strict=True)]
        dense_vectors = self._encode_vectors(texts, vectors, device)
        return EncodedLiterals(features, dense_vectors, positions, numbers)

    def _encode_vectors(
        self, texts: list[str], supplied_vectors: np.ndarray | None, device: str
    ) -> np.ndarray:
        """Concatenate each entity's text vector and supplied vector, each L2-normalised."""
        blocks = [np.zeros((len(texts), 0), np.float32)]
        if self.text_model:
            blocks.append(encode_with_model(self.text_model, texts, device))
        elif self.text_encoder:
            blocks.append(self.text_encoder.encode(texts))
        if self.vector_dim:
            if supplied_vectors is None:
                supplied_vectors = np.zeros((len(texts), self.vector_dim))
            if supplied_vectors.shape[1] != self.vector_dim:
                raise GnnlitError(
                    f"The vectors have {supplied_vectors.shape[1]} values each, and the model was "
                    f"trained with {self.vector_dim}."
                )
            blocks.append(normalise_rows(supplied_vectors))
        return np.hstack(blocks)


def compute_max_category_values(attribute_count: int) -> int:
    """Return how many values of each of `attribute_count` categorical attributes get a feature."""
    return min(max(2, MAX_CATEGORY_FEATURES // attribute_count), MAX_CATEGORY_VALUES)


def _get_column_or_nan(literals: Literals, attribute: str) -> np.ndarray:
    """Return a numeric attribute's values [N], or all NaN if `literals` lacks the attribute."""
    if attribute not in literals.attributes:
        return np.full(len(literals.numbers), np.nan)
    return literals.get_column(attribute)


def _match_category_values(
    category: CategoricalAttribute, values: list[str]
) -> tuple[np.ndarray, np.ndarray]:
    """Return the entity and the index in `values` of each entry whose value is in `values`."""
    index_by_value = {value: index for index, value in enumerate(values)}
    index_by_code = np.array([index_by_value.get(value, -1) for value in category.values], np.int64)
    value_indices = index_by_code[category.codes]
    is_matched = value_indices >= 0
    return category.entities[is_matched], value_indices[is_matched]
