import numpy as np

from gnnlit.features.literals import CategoricalAttribute
from gnnlit.features.tokens import EntityTokens, get_readable_names

from ..graphs import build_literals


def test_identifier_replaces_only_missing_name_and_loses_its_codes():
    identifiers = ["Lyon (FR)", "http://x.example/New_York", "/m/02mjmr", "Track/12"]
    names = get_readable_names(identifiers, ["Lyon", *identifiers[1:]])
    assert names == ["Lyon", "new york", "m", "track"]


def test_permute_moves_one_attribute_or_all_words():
    rows = np.arange(2)
    categories = {
        "colour": CategoricalAttribute(["blue", "red"], rows, rows),
        "size": CategoricalAttribute(["large", "small"], rows, rows),
    }
    literals = build_literals(np.empty((2, 0)), categories, ["sea", "rose"])
    tokens = EntityTokens.from_literals(literals, ["a", "b"], ("categories", "text"))

    permuted = tokens.permute(rows[::-1], "colour")
    assert set(permuted.categories.get_entity_tokens(0)) == {"colour: red", "size: large"}
    assert permuted.texts.get_entity_tokens(0) == ["sea"]

    permuted = tokens.permute(rows[::-1], None)
    assert permuted.categories.get_entity_tokens(0) == ["colour: blue", "size: large"]
    assert permuted.names.get_entity_tokens(0) == ["b"]
    assert permuted.texts.get_entity_tokens(0) == ["rose"]
