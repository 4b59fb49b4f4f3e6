"""The containers for the entities' raw literal values."""

from dataclasses import dataclass, field

import numpy as np


@dataclass(frozen=True, eq=False)
class CategoricalAttribute:
    """A categorical attribute in long form: entity `entities[i]` has `values[codes[i]]`.

    `values` is sorted and in lower case. The int64 (entity, code) pairs are distinct and sorted by
    entity; an entity may have several. `spellings` has the values in the letter case of the data.
    """

    values: list[str]
    entities: np.ndarray
    codes: np.ndarray
    spellings: list[str] = field(default_factory=list)

    @property
    def display_values(self) -> list[str]:
        """The values in their original letter case if it was recorded, else in lower case."""
        return self.spellings or self.values


@dataclass(frozen=True, eq=False)
class Literals:
    """The raw literal values of N entities.

    Attributes:
        attributes: The names of the number and date attributes, which label `numbers`' columns.
        kinds: The type of every attribute, sorted by name: number, date, category or text.
        numbers: Float64 [N, A], with NaN where a value is missing and dates as fractional years.
        categories: The categorical attributes, by name.
        texts: Each entity's description, joined with its other text attributes.
        text_coverage: The number of entities that have each text attribute.
        value_formats: The source data's format of each date and percentage attribute.
    """

    attributes: list[str]
    kinds: dict[str, str]
    numbers: np.ndarray
    categories: dict[str, CategoricalAttribute]
    texts: list[str]
    text_coverage: dict[str, int] = field(default_factory=dict)
    value_formats: dict[str, str] = field(default_factory=dict)

    def get_column(self, attribute: str) -> np.ndarray:
        """Return the values [N] of a number or date attribute, as a view of `numbers`."""
        return self.numbers[:, self.attributes.index(attribute)]

    def count_coverage(self) -> dict[str, int]:
        """Count the entities that have a value, for each attribute."""
        counts = dict.fromkeys(self.kinds, 0) | self.text_coverage
        counts.update(zip(self.attributes, np.isfinite(self.numbers).sum(0).tolist(), strict=True))
        for attribute, category in self.categories.items():
            counts[attribute] = len(np.unique(category.entities))
        return counts
