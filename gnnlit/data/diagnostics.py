"""Notes on properties of a graph that are valid, but often indicate an error in the data."""

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from gnnlit.utils.formatting import format_count, format_examples

# Larger vocabularies are machine-generated, and comparing them would slow loading.
_MAX_COMPARED_NAME_COUNT = 100_000


def note_unseen_names(
    splits: dict[str, np.ndarray], entities: pa.Array, relations: list[str], notes: list[str]
) -> None:
    """Append a note on the entities and relations that occur in valid or test, but not in train."""
    for noun, names, slots in (("entity", entities, [0, 2]), ("relation", relations, [1])):
        is_unseen = np.zeros(len(names), dtype=bool)
        for split, triples in splits.items():
            if split != "train":
                is_unseen[triples[:, slots]] = True
        is_unseen[splits["train"][:, slots]] = False
        unseen_names = [str(names[index]) for index in np.flatnonzero(is_unseen).tolist()]
        if unseen_names:
            notes.append(
                f"Kept {format_count(len(unseen_names), noun)} found only in valid or test "
                f"({format_examples(unseen_names)}); their triples are ranked too."
            )


def note_near_duplicate_names(noun: str, names: list[str], notes: list[str]) -> None:
    """Append a note on `names` that differ only in letter case, spaces or punctuation.

    Names are matched exactly, so these stay distinct. `noun` says what they name.
    """
    if len(names) > _MAX_COMPARED_NAME_COUNT:
        return
    folded_names = pc.utf8_lower(pc.utf8_normalize(pa.array(names, pa.string()), "NFKC"))
    keys = pc.replace_substring_regex(folded_names, r"[ '’‘\"“”]|\.$", "").dictionary_encode()
    group_ids = keys.indices.to_numpy()
    duplicates = np.flatnonzero(np.bincount(group_ids)[group_ids] > 1)
    if len(duplicates):
        by_group = duplicates[np.argsort(group_ids[duplicates], kind="stable")]
        examples = format_examples((names[index] for index in by_group), 4)
        notes.append(
            f"Kept apart {format_count(len(duplicates), noun)} whose names differ only in letter "
            f"case, spaces or punctuation ({examples})."
        )
