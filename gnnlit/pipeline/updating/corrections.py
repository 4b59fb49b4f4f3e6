"""Corrections: triples that the user labels as true or false, which override the data."""

import os
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from gnnlit.cleaning.decisions import DECISION_COLUMNS, DecisionLog, NamedTriple
from gnnlit.data import KnowledgeGraph, read_triples
from gnnlit.data.loading import to_source_list
from gnnlit.errors import GnnlitError
from gnnlit.inference.run import Run
from gnnlit.inference.state import InferenceState
from gnnlit.inference.triple_tables import TRIPLE_COLUMNS, format_row_location, resolve_triple_ids
from gnnlit.inference.vocabulary import Vocabulary
from gnnlit.kernels import isin_triples
from gnnlit.pipeline.splits import get_splits
from gnnlit.utils.formatting import format_count, format_examples


def select_decision_log(source: str | os.PathLike[str] | bool, run: Run) -> DecisionLog | None:
    """Return the decisions file `source`; for True the one beside `run`, and for False none."""
    if isinstance(source, bool):
        return DecisionLog.from_run_directory(run.path) if source else None
    log = DecisionLog(source)
    if not log.path.is_file():
        raise GnnlitError(f"There is no file {log.path}. Check the path of --decisions.")
    return log


def collect_corrections(
    run: Run,
    graph: KnowledgeGraph,
    edited_rows: set[str],
    decision_log: DecisionLog | None,
    sources: Any,
    encoding: str,
) -> tuple[pd.DataFrame, list[str]]:
    """Merge the corrections of `run`, a reviewer's decisions and `sources`; the last one wins.

    Args:
        edited_rows: The identifiers of the rows of keyless tables whose content has changed.
        sources: Files or data frames, which may name entities and relations of `run` or `graph`.

    Returns:
        The columns head, relation and tail as identifiers, and the Boolean label; and notes on
        every correction that is not simply applied.
    """
    state = _merge_vocabularies(run, graph)
    labels = {
        (head, relation, tail): bool(label)
        for head, relation, tail, label in run.corrections.itertuples(index=False)
    }
    notes = []
    if superseded := _find_superseded_acceptances(labels, run, graph):
        labels = {triple: label for triple, label in labels.items() if triple not in superseded}
        notes.append(
            f"Dropped {_describe_corrections(superseded)}: the data has since been given another "
            "value there, and the newer edit wins."
        )
    if on_edited_rows := [triple for triple in labels if triple[0] in edited_rows]:
        notes.append(
            f"Check {_describe_corrections(on_edited_rows)}: the table has no key, and the row "
            "with that number has changed."
        )
    if decision_log is not None:
        notes += _apply_decisions(labels, decision_log, state)
    for source in to_source_list(sources):
        if not (isinstance(source, pd.DataFrame) and source.empty):
            labels |= _read_correction_table(source, state, encoding)
    rows = [(*triple, label) for triple, label in labels.items()]
    return pd.DataFrame(rows, columns=DECISION_COLUMNS), notes


def apply_corrections(
    graph: KnowledgeGraph, corrections: pd.DataFrame
) -> tuple[KnowledgeGraph, pd.DataFrame]:
    """Add the true `corrections` to the train split of `graph`, and remove the false ones from it.

    Returns:
        The corrected graph, and the corrections to store for the next update. A true one is dropped
        once the data has its triple, so that from then on the data decides. One whose entity or
        relation the data lacks is kept, and applies again when that returns.
    """
    entity_index = pd.Index(graph.entities)
    triples = np.column_stack(
        [
            entity_index.get_indexer(corrections["head"]),
            pd.Index(graph.relations).get_indexer(corrections["relation"]),
            entity_index.get_indexer(corrections["tail"]),
        ]
    )
    is_applicable = (triples >= 0).all(1)
    # A row number may later belong to another row, so a correction cannot wait for its return.
    keyless_prefixes = tuple(f"{table}/" for table, key in graph.table_keys.items() if not key)
    is_obsolete = np.zeros(len(corrections), bool)
    for column, ids in (("head", triples[:, 0]), ("tail", triples[:, 2])):
        is_numbered = [name.startswith(keyless_prefixes) for name in corrections[column]]
        is_obsolete |= (ids < 0) & np.array(is_numbered, bool)
    dormant_corrections = corrections[~is_applicable & ~is_obsolete]
    notes = list(graph.notes)
    if is_obsolete.any():
        notes.append(
            f"Dropped {_describe_corrections(_list_triples(corrections[is_obsolete]))}: the table "
            "has no key, and no longer has a row with that number."
        )
    if len(dormant_corrections):
        notes.append(
            f"Kept {_describe_corrections(_list_triples(dormant_corrections))} for later: the data "
            "now lacks the entity or relation."
        )
    triples = triples[is_applicable]
    corrections = corrections[is_applicable]

    is_true = corrections["label"].to_numpy(bool)
    splits = get_splits(graph)
    is_in_data = isin_triples(triples, np.concatenate(list(splits.values())))
    splits = {
        name: split[~isin_triples(split, triples[~is_true])] for name, split in splits.items()
    }
    false_triples = {
        name: split[~isin_triples(split, triples)] for name, split in graph.false_triples.items()
    }
    false_triples["train"] = np.concatenate(
        [false_triples.get("train", triples[:0]), triples[~is_true]]
    )
    corrected_graph = replace(
        graph,
        train=np.concatenate([splits["train"], triples[is_true & ~is_in_data]]),
        valid=splits["valid"],
        test=splits["test"],
        false_triples=false_triples,
        notes=notes,
    )
    return corrected_graph, pd.concat([corrections[~(is_true & is_in_data)], dormant_corrections])


def to_sorted_rows(corrections: pd.DataFrame) -> list[list[Any]]:
    """Return the rows [head, relation, tail, label] of `corrections` as sorted lists."""
    return sorted(corrections.to_numpy(object).tolist())


def _apply_decisions(
    labels: dict[NamedTriple, bool], log: DecisionLog, state: InferenceState
) -> list[str]:
    """Replay the decisions of `log` onto `labels`, in place, and return notes for the user.

    A revocation also removes a correction that an earlier update has stored.

    Raises:
        GnnlitError: A row has an unknown or ambiguous name, and no later row revokes it.
    """
    rows = log.read_rows()
    if not rows:
        return []
    names = pd.DataFrame([triple for _, triple, _ in rows], columns=TRIPLE_COLUMNS)
    resolved_triples, problems = _resolve_identifiers(names, state)
    decisions: dict[NamedTriple, bool | None] = {}
    errors: dict[NamedTriple, str] = {}  # empty once the decision is revoked
    for (line_number, names_as_written, label), resolved_triple, problem in zip(
        rows, resolved_triples, problems, strict=True
    ):
        if not problem:
            decisions[resolved_triple] = label
        elif label is None and names_as_written in errors:
            errors[names_as_written] = ""
        else:
            errors[names_as_written] = f"{log.path}, line {line_number}: {problem}"
    if first_error := next(filter(None, errors.values()), None):
        raise GnnlitError(f"{first_error} Correct or delete that line.")

    revoked = [triple for triple, label in decisions.items() if label is None and triple in labels]
    for triple in revoked:
        del labels[triple]
    new_labels = {triple: label for triple, label in decisions.items() if label is not None}
    labels |= new_labels
    notes = []
    if new_labels:
        accepted_count = sum(new_labels.values())
        rejected_count = len(new_labels) - accepted_count
        notes.append(
            f"{log.path}: took in {accepted_count:,} accepted and {rejected_count:,} rejected."
        )
    if revoked:
        notes.append(f"{log.path}: took back {_describe_corrections(revoked)}.")
    return notes


def _read_correction_table(
    source: Any, state: InferenceState, encoding: str
) -> dict[NamedTriple, bool]:
    """Read labelled triples from `source`, and return each label by the identifiers of `state`.

    Raises:
        GnnlitError: There is no label column, or a name is unknown or ambiguous.
    """
    rows = read_triples(source, labelled=True, encoding=encoding)
    if "label" not in rows:  # otherwise an unrecognised label would add a false triple as true
        raise GnnlitError(
            f"{rows.attrs['source']}: corrections need the columns head, relation, tail and "
            "label, with 1 for a true triple and 0 for a false one."
        )
    triples, problems = _resolve_identifiers(rows, state)
    if len(invalid_rows := np.flatnonzero(problems != "")):
        raise GnnlitError(
            f"{format_row_location(rows, invalid_rows[0])}: {problems[invalid_rows[0]]} A new "
            "entity or relation must be in the data itself."
        )
    return dict(zip(triples, rows["label"].ne(False).tolist(), strict=True))


def _resolve_identifiers(
    rows: pd.DataFrame, state: InferenceState
) -> tuple[list[NamedTriple], np.ndarray]:
    """Resolve the names in `rows` to triples of identifiers, each with an error message or "".

    The triple of a row that has an error is meaningless.
    """
    ids, problems = resolve_triple_ids(state, rows)
    entities = state.entities.identifiers
    relations = state.relations.identifiers
    triples = [
        (entities[head], relations[relation], entities[tail]) for head, relation, tail in ids
    ]
    return triples, problems


def _find_superseded_acceptances(
    labels: dict[NamedTriple, bool], run: Run, graph: KnowledgeGraph
) -> list[NamedTriple]:
    """Return the accepted triples in `labels` whose table cell has been edited since `run`.

    A foreign key column without lists holds one value per row. If the data now has a value there
    that `run` neither had nor rejected, that edit is newer than the acceptance.
    """
    column_prefixes = tuple(f"{table}." for table in graph.table_keys)
    accepted = [
        triple
        for triple, label in labels.items()
        if label and triple[1].startswith(column_prefixes) and triple[1] in graph.relations
    ]
    superseded = []
    for relation in dict.fromkeys(triple[1] for triple in accepted):
        triples = np.concatenate(list(get_splits(graph).values()))
        pairs = triples[triples[:, 1] == graph.relations.index(relation), ::2].tolist()
        cells = {graph.entities[head]: graph.entities[tail] for head, tail in pairs}
        if len(cells) < len(pairs):  # the column holds lists
            continue
        for head, _, tail in (triple for triple in accepted if triple[1] == relation):
            cell_triple = (head, relation, cells.get(head, tail))
            if cell_triple not in labels and not _has_triple(run, cell_triple):
                superseded.append((head, relation, tail))
    return superseded


def _has_triple(run: Run, triple: NamedTriple) -> bool:
    """Return whether any split of `run` has `triple`, which is given by its identifiers."""
    head, relation, tail = triple
    entity_ids = run.entities.ids
    ids = [entity_ids.get(head, -1), run.relations.ids.get(relation, -1), entity_ids.get(tail, -1)]
    return bool((run.facts.numpy() == ids).all(1).any())


def _merge_vocabularies(run: Run, graph: KnowledgeGraph) -> InferenceState:
    """Return the state of `run` with every name that it, its corrections or `graph` has."""
    stored = run.corrections
    stored_entities = [*stored["head"], *stored["tail"]]
    return replace(
        run.state,
        entities=_extend_vocabulary(run.entities, graph.entities, graph.names, stored_entities),
        relations=_extend_vocabulary(
            run.relations, graph.relations, graph.relations, list(stored["relation"])
        ),
    )


def _extend_vocabulary(
    vocabulary: Vocabulary, identifiers: list[str], names: list[str], unnamed_identifiers: list[str]
) -> Vocabulary:
    """Return `vocabulary` with more identifiers. The `names` of `identifiers` replace its own."""
    names_by_identifier = dict(
        zip(vocabulary.identifiers + identifiers, vocabulary.names + names, strict=True)
    )
    for identifier in unnamed_identifiers:
        names_by_identifier.setdefault(identifier, identifier)
    return Vocabulary(
        vocabulary.label,
        list(names_by_identifier),
        list(names_by_identifier.values()),
        vocabulary.attributes,
    )


def _list_triples(corrections: pd.DataFrame) -> list[NamedTriple]:
    """Return the (head, relation, tail) of each row of the table `corrections`."""
    return list(corrections[TRIPLE_COLUMNS].itertuples(index=False, name=None))


def _describe_corrections(triples: list[NamedTriple]) -> str:
    """Format the number of corrections with the first few `triples`, for a note."""
    examples = format_examples([" ".join(triple) for triple in triples])
    return f"{format_count(len(triples), 'correction')} ({examples})"
