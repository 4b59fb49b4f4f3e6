"""Imputation and outlier detection for a run's attribute values, by name."""

from functools import cached_property

import numpy as np
import pandas as pd
from scipy import sparse

from gnnlit.cleaning.imputation.applicability import find_missing_entities
from gnnlit.cleaning.imputation.dataset import MIN_OBSERVED_VALUES
from gnnlit.cleaning.imputation.features import ImputationFeatures
from gnnlit.cleaning.imputation.formatting import format_values
from gnnlit.cleaning.imputation.missing_values import (
    IMPUTATION_COLUMNS,
    ImputedAttribute,
    impute_attribute,
)
from gnnlit.cleaning.imputation.outliers import find_outliers
from gnnlit.errors import GnnlitError
from gnnlit.inference.components import SavedComponents
from gnnlit.inference.state import InferenceState
from gnnlit.inference.validation import validate_top
from gnnlit.inference.vocabulary import Vocabulary
from gnnlit.kernels import add_reciprocal_triples
from gnnlit.utils.choices import Names, to_name_list
from gnnlit.utils.formatting import format_count, format_examples
from gnnlit.utils.names import get_local_name, normalise_column_name
from gnnlit.utils.progress import track_progress

# The normalised names of relations and attributes that state an entity's type.
TYPE_RELATION_NAMES = frozenset(
    {"type", "hastype", "nodetype", "class", "kind", "isa", "instanceof", "p31", "labels"}
)
MIN_EVENT_PROBABILITY = 0.5  # below this, an absent end date counts as censored, and not missing


class AttributeImputer:
    """Imputes and audits a run's attributes. Each model is fitted on first use and then cached."""

    def __init__(self, state: InferenceState) -> None:
        self.state = state
        self.features = build_imputation_features(state)
        self._missing_entities: dict[str, np.ndarray] = {}
        self._imputations: dict[str, ImputedAttribute] = {}

    def impute_values(self, attributes: Names | None, entities: Names | None) -> pd.DataFrame:
        """Tabulate predictions for missing values, as `Run.fill` describes.

        Args:
            attributes: The attributes to impute. None means all that have enough observed values.
            entities: The entities to list. None means all, except where an end date is censored.
        """
        attribute_names, notes = self._select_attributes(attributes)
        requested_ids = None
        if entities is not None:
            requested_ids = list(map(self.state.entities.find, to_name_list(entities)))
        tables = []
        error_reports = []
        has_censored_dates = False
        for attribute in track_progress(attribute_names):
            missing_entities = self._get_missing_entities(attribute)
            if requested_ids is None:
                is_selected = np.ones(len(missing_entities), bool)
            else:
                is_selected = np.isin(missing_entities, requested_ids)
            if attributes is None and not is_selected.any():
                continue
            table, error_report = self._get_imputation(attribute)
            is_censored = is_selected & _build_censored_mask(table)
            if is_censored.any():
                has_censored_dates = True
                censored_count = int(is_censored.sum())
                notes.append(
                    _format_censoring_note(attribute, censored_count, entities is not None)
                )
            if entities is None:
                is_selected &= ~is_censored
            tables.append(table[is_selected])
            error_reports.append(error_report | {"filled": int(is_selected.sum())})

        rows = pd.concat(tables or [pd.DataFrame().reindex(columns=IMPUTATION_COLUMNS)])
        if rows.empty and not has_censored_dates:
            notes.append("No value is missing from an entity of a kind that has the attribute.")
        table = self._format_table(rows, ["value", "low", "high"], stored_columns=[])
        table.attrs = {"errors": error_reports, "notes": notes}
        return table

    def list_outliers(self, top: int) -> pd.DataFrame:
        """Tabulate the `top` stored values that are most likely wrong, as `Run.audit` describes."""
        validate_top(top)
        outliers, notes = self._outliers_and_notes
        table = self._format_table(
            outliers.head(top), ["instead", "low", "high"], stored_columns=["value"]
        )
        table.attrs = {"notes": list(notes)}
        return table

    @cached_property
    def _outliers_and_notes(self) -> tuple[pd.DataFrame, list[str]]:
        attribute_names, notes = self._select_attributes(None)
        outliers = find_outliers(self.features, attribute_names)
        if outliers.empty:
            notes.append("No stored value looks wrong.")
        return outliers, notes

    def _get_missing_entities(self, attribute: str) -> np.ndarray:
        """Return the cached IDs of the entities that should have `attribute` and lack it."""
        if attribute not in self._missing_entities:
            self._missing_entities[attribute] = find_missing_entities(self.features, attribute)
        return self._missing_entities[attribute]

    def _get_imputation(self, attribute: str) -> ImputedAttribute:
        """Return the cached predictions for the missing values of `attribute`."""
        if attribute not in self._imputations:
            missing_entities = self._get_missing_entities(attribute)
            self._imputations[attribute] = impute_attribute(
                self.features, attribute, missing_entities
            )
        return self._imputations[attribute]

    def _select_attributes(self, requested: Names | None) -> tuple[list[str], list[str]]:
        """Resolve the `requested` attributes, or select all that can be predicted if it is None.

        Returns:
            The attributes' names, and notes on those that were skipped.

        Raises:
            GnnlitError: A requested attribute cannot be predicted, or no attribute can.
        """
        attribute_types = self.features.literals.kinds
        names = [name for name in attribute_types if attribute_types[name] != "text"]
        if not names:
            raise GnnlitError(
                f"{self.state.directory.path} has no numbers, dates or categories. Train it with "
                "--literals FILE."
            )
        if requested is not None:
            resolved = (
                _resolve_attribute(text, attribute_types) for text in to_name_list(requested)
            )
            names = list(dict.fromkeys(resolved))
        skipped_by_reason = _find_unpredictable_attributes(self.features, names)
        skipped = {name for group in skipped_by_reason.values() for name in group}
        usable = [name for name in names if name not in skipped]
        if skipped and (requested is not None or not usable):
            raise GnnlitError(
                f"There is too little to learn from: {next(iter(skipped_by_reason))}."
            )
        notes = [
            f"Left out {format_count(len(group), 'attribute')}: {reason}."
            for reason, group in skipped_by_reason.items()
        ]
        return usable, notes

    def _format_table(
        self, rows: pd.DataFrame, predicted_columns: list[str], stored_columns: list[str]
    ) -> pd.DataFrame:
        """Replace entity IDs by identifiers and names, and internal values by their display form.

        Args:
            rows: A table with the columns entity and attribute.
            predicted_columns: The columns of predictions, to be rounded to the data's precision.
            stored_columns: The columns of values from the data, which are not rounded.
        """
        rows = rows.reset_index(drop=True)
        entity_ids = rows.pop("entity").to_numpy(np.int64)
        key_columns = self.state.entities.build_columns(entity_ids, "entity")
        attribute_column = rows.pop("attribute").astype(str)
        table = pd.DataFrame({**key_columns, "attribute": attribute_column}).join(rows)
        for column in stored_columns + predicted_columns:
            cells = np.full(len(table), None)
            for attribute, values in table.dropna(subset=column).groupby("attribute")[column]:
                cells[values.index] = format_values(
                    self.features.literals, attribute, values.to_numpy(), column in stored_columns
                )
            table[column] = pd.Series(cells, dtype=object)
        return table


def build_imputation_features(state: InferenceState) -> ImputationFeatures:
    """Collect the run's edges, attribute values, words and embeddings for the imputation models.

    Held-out triples are excluded, because an imputed value could leak them into later training.
    """
    components = state.components
    inputs = components.inputs
    literals = components.literals
    relation_count = inputs.relation_count
    triples = inputs.train[inputs.train[:, 0] != inputs.train[:, 2]]
    word_positions = inputs.tokens.names.positions + inputs.tokens.texts.positions
    embeddings = [inputs.encoded.vectors]
    if isinstance(components, SavedComponents):
        # The encoder's input is used, because its output contains the very value to be predicted.
        embeddings.append(components.load_embedding_table().float().numpy())
    # In the order of their IDs: the relations, their unnamed reciprocals, and the attributes.
    relation_names = [*state.relations.identifiers, *[""] * relation_count, *literals.kinds]
    type_relations = [
        relation
        for relation, name in enumerate(relation_names)
        if normalise_column_name(get_local_name(name)) in TYPE_RELATION_NAMES
    ]
    return ImputationFeatures(
        edges=add_reciprocal_triples(triples, relation_count),
        relation_count=2 * relation_count,
        literals=literals,
        words=sparse.csr_array(word_positions, dtype=float).sign(),
        embeddings=embeddings,
        type_relations=type_relations,
    )


def _resolve_attribute(text: str, attribute_types: dict[str, str]) -> str:
    """Return the attribute that `text` refers to; raise GnnlitError if it is unknown or textual."""
    names = list(attribute_types)
    name = Vocabulary("attribute", names, list(map(get_local_name, names))).resolve_identifier(text)
    if attribute_types[name] == "text":
        raise GnnlitError(
            f"The attribute {name!r} was read as text, which is not imputed. If it is a category, "
            "train with --kind ATTRIBUTE=category."
        )
    return name


def _find_unpredictable_attributes(
    features: ImputationFeatures, attributes: list[str]
) -> dict[str, list[str]]:
    """Group the `attributes` that have no saved values, or too few, by a message that says so."""
    unsaved = [name for name in attributes if name not in features.imputable_attributes]
    rare = [
        name
        for name in attributes
        if name not in unsaved and len(features.find_observed_entities(name)) < MIN_OBSERVED_VALUES
    ]
    attributes_by_reason = {
        f"this run did not keep the values of {format_examples(unsaved)}; train it again": unsaved,
        f"fewer than {MIN_OBSERVED_VALUES} entities have a value for {format_examples(rare)}": rare,
    }
    return {reason: names for reason, names in attributes_by_reason.items() if names}


def _build_censored_mask(imputed: pd.DataFrame) -> np.ndarray:
    """Mark the rows of an imputation table that are end dates of events unlikely to have occurred.

    Only an end date has both an interval and a probability.
    """
    return (imputed["low"].notna() & (imputed["probability"] < MIN_EVENT_PROBABILITY)).to_numpy()


def _format_censoring_note(attribute: str, entity_count: int, are_listed: bool) -> str:
    """Tell the user that some entities may have no end date yet, and whether they are listed."""
    prefix = f"{attribute}: {format_count(entity_count, 'entity')} may well have none yet"
    if are_listed:
        return f"{prefix}. The probability is the chance that there is one."
    return f"{prefix}, and got no guess. Name an entity to get one even so."
