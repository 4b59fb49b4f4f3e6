"""Sparse tables of each entity's category values, words and character trigrams, for signals."""

import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import NamedTuple, Self

import numpy as np
from scipy import sparse

from gnnlit.features.literals import Literals
from gnnlit.utils.names import get_local_name

MAX_TEXT_CHARACTERS = 2000
MAX_TRIGRAM_CHARACTERS = 200
# Runs of letters and digits, and single characters in the scripts that put no spaces between words.
_WORD_PATTERN = re.compile(r"[\u3040-\u30ff\u3400-\u9fff]|[^\W_\u3040-\u30ff\u3400-\u9fff]+")


@dataclass(frozen=True, eq=False)
class TokenTable:
    """A vocabulary and a sparse entity-by-token matrix.

    `positions[entity, token]` is the token's 1-based position among the entity's distinct tokens.
    """

    tokens: list[str]
    positions: sparse.csr_array

    def __post_init__(self) -> None:
        # SciPy would sort it in place at some later use, while another thread may be reading it.
        self.positions.sum_duplicates()

    @classmethod
    def from_token_lists(
        cls, token_lists: Iterable[Iterable[str]], token_ids: dict[str, int]
    ) -> Self:
        """Build a row from each entity's tokens, adding new tokens to `token_ids` in place."""
        columns: list[int] = []
        offsets = [0]
        for tokens in token_lists:
            columns.extend(
                token_ids.setdefault(token, len(token_ids)) for token in dict.fromkeys(tokens)
            )
            offsets.append(len(columns))
        positions = np.arange(1, len(columns) + 1) - np.repeat(offsets[:-1], np.diff(offsets))
        matrix = sparse.csr_array(
            (positions.astype(np.int16), np.array(columns, np.int32), np.array(offsets)),
            shape=(len(offsets) - 1, len(token_ids)),
        )
        return cls(list(token_ids), matrix)

    @property
    def has_tokens(self) -> np.ndarray:
        """A mask [N] of the entities that have at least one token."""
        return np.diff(self.positions.indptr) > 0

    def get_entity_tokens(self, entity: int) -> list[str]:
        """Return the tokens of one entity, in vocabulary order."""
        start, stop = self.positions.indptr[entity : entity + 2]
        return [self.tokens[token_id] for token_id in self.positions.indices[start:stop]]


class EntityTokens(NamedTuple):
    """The token tables of a graph's entities. `names` and `texts` share one vocabulary."""

    categories: TokenTable  # tokens of the form "attribute: value"
    names: TokenTable
    texts: TokenTable
    trigrams: TokenTable  # of the name and the text together

    @classmethod
    def from_literals(
        cls,
        literals: Literals,
        names: Sequence[str],
        modalities: Sequence[str],
        previous: Self | None = None,
    ) -> Self:
        """Tokenize the entities' categories, names and texts.

        Args:
            modalities: The modalities to tokenize. The tables of the others have no entries.
            previous: Tables to extend. The result starts with their rows and their vocabularies.
        """
        category_tokens: list[list[str]] = [[] for _ in names]
        if "categories" in modalities:
            for attribute, category in literals.categories.items():
                for entity, code in zip(category.entities, category.codes, strict=True):
                    category_tokens[entity].append(f"{attribute}: {category.values[code]}")
        if "text" in modalities:
            name_words = [_split_words(name) for name in names]
            text_words = [_split_words(text) for text in literals.texts]
        else:
            name_words = text_words = [[]] * len(names)
        trigrams = (
            _split_trigrams([*name, *text])
            for name, text in zip(name_words, text_words, strict=True)
        )

        base = cls.create_empty(0) if previous is None else previous
        word_ids = _index_tokens(base.texts)
        name_table = TokenTable.from_token_lists(name_words, word_ids)
        text_table = TokenTable.from_token_lists(text_words, word_ids)
        name_table.positions.resize(text_table.positions.shape)
        tables = cls(
            categories=TokenTable.from_token_lists(category_tokens, _index_tokens(base.categories)),
            names=TokenTable(text_table.tokens, name_table.positions),
            texts=text_table,
            trigrams=TokenTable.from_token_lists(trigrams, _index_tokens(base.trigrams)),
        )
        return tables if previous is None else cls(*map(_stack_tables, previous, tables))

    @classmethod
    def create_empty(cls, entity_count: int) -> Self:
        """Create tables with `entity_count` rows and empty vocabularies."""
        table = TokenTable([], sparse.csr_array((entity_count, 0), dtype=np.int16))
        return cls(table, table, table, table)

    @property
    def has_literals(self) -> np.ndarray:
        """A mask [N] of the entities that have a category value or a text."""
        return self.categories.has_tokens | self.texts.has_tokens

    def slice_from(self, first_entity: int) -> Self:
        """Return the tables without the rows before `first_entity`, keeping the vocabularies."""
        return type(self)(
            *(TokenTable(table.tokens, table.positions[first_entity:]) for table in self)
        )

    def permute(self, source_entities: np.ndarray, attribute: str | None) -> Self:
        """Give entity i the tokens of `source_entities[i]`, for permutation importance.

        Args:
            attribute: The categorical attribute whose values move. With None, the names, texts
                and trigrams move instead.
        """

        def permute_rows(table: TokenTable) -> TokenTable:
            return TokenTable(table.tokens, table.positions[source_entities])

        if attribute is None:
            return self._replace(
                names=permute_rows(self.names),
                texts=permute_rows(self.texts),
                trigrams=permute_rows(self.trigrams),
            )
        tokens = self.categories.tokens
        is_permuted = np.array([token.startswith(f"{attribute}: ") for token in tokens], bool)
        permuted_columns = self.categories.positions[source_entities].multiply(is_permuted)
        other_columns = self.categories.positions.multiply(~is_permuted)
        positions = (permuted_columns + other_columns).tocsr()
        positions.eliminate_zeros()
        return self._replace(categories=TokenTable(tokens, positions))


def get_readable_names(identifiers: Sequence[str], names: Sequence[str]) -> list[str]:
    """Return each entity's name or, if it has none, the alphabetic words of its identifier.

    Words with digits are dropped: serial numbers are often assigned in an order that leaks the
    answers, and mean nothing in other data.
    """
    return [
        name
        if name != identifier
        else " ".join(filter(str.isalpha, _split_words(get_local_name(identifier))))
        for identifier, name in zip(identifiers, names, strict=True)
    ]


def _split_words(text: str) -> list[str]:
    """Split the first `MAX_TEXT_CHARACTERS` of `text` into case-folded words."""
    return _WORD_PATTERN.findall(text[:MAX_TEXT_CHARACTERS].casefold())


def _split_trigrams(words: list[str]) -> list[str]:
    """Return the character trigrams in the first `MAX_TRIGRAM_CHARACTERS` of the joined words."""
    line = f" {' '.join(words)} "[:MAX_TRIGRAM_CHARACTERS]
    return [line[start : start + 3] for start in range(len(line) - 2)]


def _index_tokens(table: TokenTable) -> dict[str, int]:
    """Map each token of the table's vocabulary to its column."""
    return {token: token_id for token_id, token in enumerate(table.tokens)}


def _stack_tables(upper: TokenTable, lower: TokenTable) -> TokenTable:
    """Concatenate the rows of two tables. `lower`'s vocabulary must extend `upper`'s."""
    widened = upper.positions.copy()
    widened.resize(widened.shape[0], len(lower.tokens))
    return TokenTable(lower.tokens, sparse.vstack([widened, lower.positions], format="csr"))
