"""Resolution of user-supplied names to entity, relation or attribute IDs."""

import difflib
from collections import defaultdict
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from functools import cached_property
from itertools import islice

import numpy as np
import pandas as pd
from pandas.api.extensions import ExtensionArray

from gnnlit.errors import GnnlitError
from gnnlit.utils.formatting import format_examples
from gnnlit.utils.names import get_local_name, normalise_name

MAX_AMBIGUOUS_EXAMPLES = 20
MAX_SUGGESTIONS = 5


@dataclass(frozen=True, eq=False)
class Vocabulary:
    """The identifiers and display names of all entities, or of all relations, indexed by ID.

    Attributes:
        label: What an item is called in messages and column names, such as "entity".
        identifiers: The unique identifier of each item.
        names: The display name of each item, which need not be unique.
        attributes: The type of each attribute whose name could be mistaken for an item's.
    """

    label: str
    identifiers: list[str]
    names: list[str]
    attributes: Mapping[str, str] = field(default_factory=dict)

    @cached_property
    def ids(self) -> dict[str, int]:
        """The ID of each identifier."""
        return {identifier: index for index, identifier in enumerate(self.identifiers)}

    def find_matches(self, text: str) -> list[int]:
        """Return the IDs that `text` may refer to, by the first rule that matches any.

        The rules compare it with the identifiers, the display names, the identifiers' local names,
        and finally all three without regard to case.
        """
        text = normalise_name(text)
        for identifier in (text, text.removeprefix("<").removesuffix(">")):
            if identifier in self.ids:
                return [self.ids[identifier]]
        return (
            self._ids_by_name.get(text)
            or self._ids_by_local_name.get(text)
            or self._ids_by_casefolded_name.get(text.casefold(), [])
        )

    def find(self, text: str, *, suggest: bool = True) -> int:
        """Return the unique ID that `text` refers to.

        Args:
            text: An identifier, a display name or a local name.
            suggest: Whether the error for an unknown name lists similar ones. This scans all names.

        Raises:
            GnnlitError: `text` is ambiguous or unknown.
        """
        matches = self.find_matches(text)
        if len(matches) == 1:
            return matches[0]
        if matches:
            examples = [repr(self.identifiers[i]) for i in matches[:MAX_AMBIGUOUS_EXAMPLES]]
            if len(matches) > MAX_AMBIGUOUS_EXAMPLES:
                examples.append("...")
            raise GnnlitError(
                f"The {self.label} {text!r} is ambiguous. Use one of these {len(matches):,}: "
                f"{', '.join(examples)}."
            )
        attributes_by_key = {get_local_name(name).casefold(): name for name in self.attributes}
        if attribute := attributes_by_key.get(get_local_name(normalise_name(text)).casefold()):
            raise GnnlitError(
                f"{text!r} is an attribute ({self.attributes[attribute]}), not a {self.label}: its "
                f"values are inputs, and are not predicted. {self._format_choices()}"
            )
        suggestions = f" {self._format_suggestions(text)}" if suggest else ""
        raise GnnlitError(f"There is no {self.label} {text!r}.{suggestions}")

    def resolve_identifier(self, text: str) -> str:
        """Return the unique identifier that `text` refers to, or raise as `find` does."""
        return self.identifiers[self.find(text)]

    def has_close_match(self, text: str) -> bool:
        """Test whether `text` looks like a misspelling of an existing name.

        A text with digits never does, because numbered names all resemble each other.
        """
        if any(character.isdigit() for character in text):
            return False
        names = self._ids_by_casefolded_name
        return bool(difflib.get_close_matches(text.casefold(), names, n=1, cutoff=0.9))

    def truncate(self, count: int) -> "Vocabulary":
        """Return the vocabulary of the first `count` IDs."""
        if count == len(self.names):
            return self
        return Vocabulary(self.label, self.identifiers[:count], self.names[:count], self.attributes)

    def get_shortest_name(self, index: int) -> str:
        """Return the ID's short display name if that is unambiguous, or else its identifier."""
        name = get_local_name(self.names[index])
        return name if self.find_matches(name) == [index] else self.identifiers[index]

    def take_identifiers(self, ids: np.ndarray) -> ExtensionArray:
        """Return the identifiers of `ids` as a pandas string array."""
        return self._identifier_array.take(ids)

    def take_names(self, ids: np.ndarray) -> ExtensionArray:
        """Return the display names of `ids` as a pandas string array."""
        return self._name_array.take(ids)

    def build_columns(self, ids: np.ndarray, column_name: str) -> dict[str, ExtensionArray]:
        """Build the data frame columns `column_name` (identifiers) and "name" for `ids`."""
        return {column_name: self.take_identifiers(ids), "name": self.take_names(ids)}

    def _format_suggestions(self, text: str) -> str:
        """Format a "Did you mean" sentence with the names that resemble or contain `text`."""
        query = normalise_name(text).casefold()
        ids_by_name = self._ids_by_casefolded_name
        close_names = difflib.get_close_matches(query, ids_by_name, n=3, cutoff=0.75)
        superstrings = sorted((name for name in ids_by_name if query and query in name), key=len)
        qualified_names = [name for name in superstrings if name.startswith(f"{query} (")]
        ranked_names = qualified_names + close_names + superstrings
        ids = dict.fromkeys(index for name in ranked_names for index in ids_by_name[name])
        suggestions = [self.get_shortest_name(index) for index in islice(ids, MAX_SUGGESTIONS)]
        if not suggestions:
            return self._format_choices()
        return f"Did you mean {' or '.join(map(repr, suggestions))}?"

    def _format_choices(self) -> str:
        """Format a "Choose from" sentence with the first few names."""
        names = map(self.get_shortest_name, range(len(self.names)))
        return f"Choose from {format_examples(names, 8)}."

    @cached_property
    def _identifier_array(self) -> ExtensionArray:
        """The identifiers as a pandas array, from which a result column is one `take`."""
        return pd.Series(self.identifiers, dtype=str).array

    @cached_property
    def _name_array(self) -> ExtensionArray:
        """The display names as a pandas array, from which a result column is one `take`."""
        return pd.Series(self.names, dtype=str).array

    @cached_property
    def _ids_by_name(self) -> dict[str, list[int]]:
        return _build_inverted_index((name,) for name in self.names)

    @cached_property
    def _ids_by_local_name(self) -> dict[str, list[int]]:
        return _build_inverted_index((get_local_name(name),) for name in self.identifiers)

    @cached_property
    def _ids_by_casefolded_name(self) -> dict[str, list[int]]:
        return _build_inverted_index(
            {identifier.casefold(), name.casefold(), get_local_name(identifier).casefold()}
            for identifier, name in zip(self.identifiers, self.names, strict=True)
        )


def _build_inverted_index(keys_by_id: Iterable[Iterable[str]]) -> dict[str, list[int]]:
    """Map each key to the ascending indices of the elements of `keys_by_id` that contain it."""
    ids_by_key = defaultdict(list)
    for index, keys in enumerate(keys_by_id):
        for key in keys:
            ids_by_key[key].append(index)
    return ids_by_key
